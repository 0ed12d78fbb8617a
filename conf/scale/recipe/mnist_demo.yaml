# @package _global_
model:
  width: 128
  latent_dim: 12

schedule:
  epochs: 10
  steps_per_epoch: 200
  learning_rate: 2.0e-3
  validation_images: 200

inspection:
  samples: 64

fid:
  enabled: false
