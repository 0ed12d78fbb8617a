# @package _global_
data:
  bundled_sample: true
  download: false
