# @package _global_
model:
  width: 256

schedule:
  epochs: 50
  steps_per_epoch: 550

fid:
  samples: 2000
  references: 2000
