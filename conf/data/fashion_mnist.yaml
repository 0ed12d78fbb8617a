# @package _global_
# Fashion-MNIST, binarised afresh for each batch.
image_shape: [1, 28, 28]
data:
  _target_: spreadlab.data.binary.load_dynamic_fashion_mnist
  root: ${oc.env:SPREADLAB_DATA,${user_cache:}}
  download: true
