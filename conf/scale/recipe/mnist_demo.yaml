# @package _global_
data:
  bundled_sample: true
  download: false

model:
  width: 128
  latent_dim: 12

schedule:
  epochs: 10
  steps_per_epoch: 200
  learning_rate: 2.0e-3
  validation_images: 200

fid:
  enabled: false
