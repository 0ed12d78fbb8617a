# @package _global_
data:
  max_per_split: 256
  download: false
