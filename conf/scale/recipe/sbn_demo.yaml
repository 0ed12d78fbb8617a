# @package _global_
model:
  latents: [24]
  hidden: [64]

schedule:
  epochs: 10
  steps_per_epoch: 60
  batch_size: 32
  learning_rate: 1.0e-2
  decay_after: 5
  decay: 0.7
  curve_images: 200

likelihood:
  samples: 100

noise_study:
  repeats: 10
