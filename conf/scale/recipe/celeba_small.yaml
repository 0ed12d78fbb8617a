# @package _global_
model:
  width: 16

first_stage:
  epochs: 30

schedule:
  epochs: 20
  steps_per_epoch: 100
  batch_size: 32
  learning_rate: 1.0e-3
  decay_steps: 600 # eight cuts, as at full scale
  validation_images: 200

alternation:
  learning_rate: 1.5e-3 # rate times steps is about the paper's, so the map can move as far

fid:
  samples: 2000
  references: 2000
