# @package _global_
model:
  latent_dim: 12
  width: 8
  encoder_width: 8

schedule:
  epochs: 8
  steps_per_epoch: 100
  batch_size: 32
  learning_rate: 1.0e-2
  validation_images: 200

inspection:
  samples: 64

fid:
  enabled: false
