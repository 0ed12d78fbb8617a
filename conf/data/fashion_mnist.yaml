# @package _global_
# Fashion-MNIST: grey for a δ-VAE, and binarised afresh for each batch for a belief net.
image_shape: [1, 28, 28]
data:
  _target_: spreadlab.data.binary.load_dynamic_fashion_mnist
  root: ${oc.env:SPREADLAB_DATA,${user_cache:}}
  download: true
  binary: false # the belief nets set this
