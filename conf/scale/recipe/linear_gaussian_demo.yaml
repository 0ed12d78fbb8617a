# @package _global_
fit:
  points: 50000
estimation:
  points: [10, 100, 1000]
  repeats: 1000
