# @package _global_
defaults:
  - best
  - override /data: mnist
  - override /map: contrast
  - override /sampler: large_mixture

model:
  latent_dim: 32
  width: 32
  encoder_width: 16

spread:
  sigma: 0.2

schedule:
  epochs: 200
  batch_size: 64
  learning_rate: 3.0e-3
