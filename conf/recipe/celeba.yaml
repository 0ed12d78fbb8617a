# @package _global_
# Appendix I.
defaults:
  - delta_vae
  - override /data: celeba
  - override /model: conv
  - override /spread: gaussian
  - override /map: identity
  - override /objective: paper
  - override /sampler: prior
  - override /optimiser: adam

spread:
  sigma: 0.5

first_stage: # with no map and the noise held fixed
  epochs: 300
  objective: ${objective}
  spread: ${spread}

schedule:
  _target_: spreadlab.delta_vae.Schedule
  epochs: 200 # after the first stage
  steps_per_epoch: null # one pass over the training images
  batch_size: 100
  learning_rate: 1.0e-4
  decay: 0.9 # the learning rate is multiplied by this every decay_steps
  decay_steps: 100000
  cooldown_epochs: 0 # the rate falls to zero in this many last epochs
  mirror: false # flip half the training images
  validation_images: 1000 # for the curves

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-5

averaging:
  power: null # a number p averages the networks' weights, with step t weighted as t^p

scales:
  medium:
    first_stage: {epochs: 18}
    schedule: {epochs: 12, steps_per_epoch: 500, learning_rate: 3.0e-4, decay_steps: 1800}
    alternation: {learning_rate: 5.0e-4} # see small's
  small:
    model: {width: 16}
    first_stage: {epochs: 30}
    schedule:
      epochs: 20
      steps_per_epoch: 100
      batch_size: 32
      learning_rate: 1.0e-3
      decay_steps: 600 # eight cuts, as at full scale
      validation_images: 200
    # Rate times steps is about the paper's, so the map can move as far.
    alternation: {learning_rate: 1.5e-3}
  demo:
    model: {width: 8}
    first_stage: {epochs: 6}
    schedule:
      {epochs: 4, steps_per_epoch: 12, batch_size: 16, learning_rate: 2.0e-3, validation_images: 32}
    alternation: {learning_rate: 1.0e-2}
