# @package _global_
model:
  latent_dim: 128
  width: 32
  encoder_width: 16
  blocks: 0

schedule:
  epochs: 50
  steps_per_epoch: 125
  batch_size: 32
  learning_rate: 3.0e-3
  validation_images: 200

fid:
  samples: 2000
  references: 2000
