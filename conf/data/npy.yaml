# @package _global_
# An array of your own.
defaults:
  - override /logger: csv

image_shape: null # taken from the file
data:
  _target_: spreadlab.data.load_array
  path: null # a .npy or .npz file of bytes, or of floats in [0, 1]: (N, H, W), (N, H, W, C) or (N, C, H, W)
  binary: false # the belief nets set this: only 0 and 1, shaped (N, D) or (N, H, W)
  group_duplicates: null # keeps identical images in one split; null decides from the data
