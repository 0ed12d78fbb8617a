# @package _global_
image_shape: [3, 64, 64]
data:
  _target_: spreadlab.data.load_celeba
  root: ${oc.env:SPREADLAB_DATA,${user_cache:}}
  download: true
  cache_dir: ${cache_dir}
  max_per_split: null
  resize: lanczos # as in the authors' code; or bilinear
