# @package _global_
# Images of your own.
defaults:
  - override /logger: csv

image_shape: [3, "${data.size}", "${data.size}"]
data:
  _target_: spreadlab.data.load_folder
  path: null # searched with its subfolders
  size: 64 # or 32, or 128
  cache_dir: ${cache_dir}
  max_per_split: null
