# @package _global_
schedule:
  epochs: 30
  steps_per_epoch: 500
  decay_after: 15
  decay: 0.715 # the rate ends 150 times lower, as at full scale
  curve_images: 1000

likelihood:
  samples: 1000

noise_study:
  repeats: 200
