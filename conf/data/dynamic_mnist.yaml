# @package _global_
# MNIST, binarised afresh for each batch.
image_shape: [1, 28, 28]
data:
  _target_: spreadlab.data.binary.load_dynamic_mnist
  root: ${oc.env:SPREADLAB_DATA,${user_cache:}}
  download: true
  bundled_sample: false # the 5,000 images that ship with the package
