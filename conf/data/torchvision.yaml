# @package _global_
# One of torchvision's image sets, such as data.name=CIFAR10.
image_shape: null # taken from the images
data:
  _target_: spreadlab.data.load_torchvision
  name: null # CIFAR10, CIFAR100, EMNIST, FashionMNIST, KMNIST, MNIST, QMNIST, STL10, SVHN or USPS
  root: ${oc.env:SPREADLAB_DATA,${user_cache:}}
  download: true
  binary: false # the belief nets set this: grey images are binarised afresh for each batch
