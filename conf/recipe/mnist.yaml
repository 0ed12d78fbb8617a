# @package _global_
# Appendix H. It gives no batch size, so this takes CelebA's.
defaults:
  - delta_vae
  - override /data: mnist
  - override /model: mlp
  - override /spread: gaussian
  - override /map: identity
  - override /objective: paper
  - override /sampler: prior
  - override /optimiser: adam

first_stage:
  epochs: 1
  objective:
    _target_: spreadlab.delta_vae.PlainVAEObjective
  spread:
    _target_: spreadlab.spread.GaussianNoise
    sigma: 0.3

schedule:
  _target_: spreadlab.delta_vae.Schedule
  epochs: 200 # after the first stage
  steps_per_epoch: null # one pass over the training images
  batch_size: 100
  learning_rate: 5.0e-4
  decay: 1.0 # the learning rate is multiplied by this every decay_steps
  decay_steps: 100000
  cooldown_epochs: 0 # the rate falls to zero in this many last epochs
  mirror: false # flip half the training images
  validation_images: 1000 # for the curves

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateEpochs
  learning_rate: 5.0e-5
  model_epochs: 10
  spread_epochs: 2

trainer:
  precision: float32 # products this small leave bfloat16 little to gain

averaging:
  power: null # a number p averages the networks' weights, with step t weighted as t^p

scales:
  medium:
    schedule: {steps_per_epoch: 550} # the paper's whole length fits
  small:
    model: {width: 256}
    schedule: {epochs: 50, steps_per_epoch: 550}
  demo:
    model: {width: 128, latent_dim: 12}
    schedule: {epochs: 10, steps_per_epoch: 200, learning_rate: 2.0e-3, validation_images: 200}
