# @package _global_
schedule:
  epochs: 50
  steps_per_epoch: 360

fid:
  samples: 2000
  references: 2000
