# @package _global_
schedule: # no longer than 200 epochs of mnist_gaussian take
  epochs: 50
  steps_per_epoch: 360

fid:
  samples: 2000
  references: 2000
