# @package _global_
defaults:
  - best
  - override /data: mnist

model:
  latent_dim: 32
  width: 32
  encoder_width: 16

spread:
  sigma: 0.2

map:
  contrast: [2]

sampler:
  components: 50

schedule:
  epochs: 200
  batch_size: 64
  learning_rate: 3.0e-3
