# @package _global_
defaults:
  - best
  - override /data: celeba

model:
  latent_dim: 128
  width: 32
  encoder_width: 16

spread:
  sigma: 0.3

schedule:
  epochs: 200
  steps_per_epoch: 1000
  batch_size: 32
  learning_rate: 2.0e-3
