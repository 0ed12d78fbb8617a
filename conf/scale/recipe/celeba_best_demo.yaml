# @package _global_
model:
  latent_dim: 16
  width: 8
  encoder_width: 8
  blocks: 0

schedule:
  epochs: 10
  steps_per_epoch: 20
  batch_size: 16
  learning_rate: 5.0e-3
  validation_images: 32

inspection:
  samples: 64

fid:
  enabled: false
