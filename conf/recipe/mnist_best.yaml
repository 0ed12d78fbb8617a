# @package _global_
# This project's recipe, not the paper's: see docs/best.md.
defaults:
  - delta_vae
  - override /data: mnist
  - override /model: residual
  - override /spread: laplace
  - override /map: contrast
  - override /objective: paper
  - override /sampler: large_mixture
  - override /optimiser: adam

model:
  latent_dim: 32
  width: 32
  encoder_width: 16

spread:
  sigma: 0.2

first_stage: # a few epochs with another sigma would anneal the spread
  epochs: 0
  objective: ${objective}
  map: ${map}
  spread:
    _target_: spreadlab.spread.LaplaceNoise
    sigma: 1.0

schedule:
  _target_: spreadlab.delta_vae.Schedule
  epochs: 200 # after the first stage
  steps_per_epoch: null # one pass over the training images
  batch_size: 64
  learning_rate: 3.0e-3
  decay: 1.0 # the learning rate is multiplied by this every decay_steps
  decay_steps: 100000
  cooldown_epochs: 0 # the rate falls to zero in this many last epochs
  mirror: false # flip half the training images
  validation_images: 1000 # for the curves

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-5

averaging:
  power: 15 # the networks' weights are averaged, with step t weighted as t^15

scales:
  medium:
    schedule: {epochs: 100, steps_per_epoch: 860}
  small:
    schedule: {epochs: 50, steps_per_epoch: 360}
  demo:
    model: {latent_dim: 12, width: 8, encoder_width: 8}
    schedule:
      {epochs: 8, steps_per_epoch: 100, batch_size: 32, learning_rate: 1.0e-2, validation_images: 200}
