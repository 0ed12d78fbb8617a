# @package _global_
# Larochelle and Murray's fixed binarisation.
image_shape: [1, 28, 28]
data:
  _target_: spreadlab.data.binary.load_binarized_mnist
  root: ${oc.env:SPREADLAB_DATA,${user_cache:}}
  download: true
  bundled_sample: false # the 5,000 images that ship with the package
