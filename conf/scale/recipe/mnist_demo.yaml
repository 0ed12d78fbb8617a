# @package _global_
data:
  bundled_sample: true
  download: false

model:
  width: 256
  latent_dim: 16

schedule:
  epochs: 40
  learning_rate: 2.0e-3
  validation_images: 200

alternation:
  learning_rate: 2.0e-4

fid:
  enabled: false
