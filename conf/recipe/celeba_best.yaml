# @package _global_
defaults:
  - best
  - override /data: celeba
  - override /map: texture
  - override /sampler: fine_mixture

model:
  latent_dim: 256
  width: 128
  encoder_width: 64
  blocks: 2

spread:
  sigma: 0.3

schedule:
  epochs: 200
  steps_per_epoch: 1000
  batch_size: 64
  learning_rate: 1.0e-3
