# @package _global_
# Binary data of your own.
defaults:
  - override /logger: csv

image_shape: null # taken from the file
data:
  _target_: spreadlab.data.binary.load_binary_array
  path: null # a .npy file, shaped (N, D) or (N, H, W)
