# @package _global_
model:
  width: 8

first_stage:
  epochs: 6

schedule:
  epochs: 4
  steps_per_epoch: 12
  batch_size: 16
  learning_rate: 2.0e-3
  validation_images: 32

alternation:
  learning_rate: 1.0e-2

inspection:
  samples: 64

fid:
  enabled: false
