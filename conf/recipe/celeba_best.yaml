# @package _global_
# This project's recipe, not the paper's: see docs/best.md.
defaults:
  - delta_vae
  - override /data: celeba
  - override /model: residual
  - override /spread: laplace
  - override /map: witness
  - override /objective: paper
  - override /sampler: fine_mixture
  - override /optimiser: muon

model:
  latent_dim: 256
  width: 128
  encoder_width: 64
  blocks: 2
  upsampling: nearest

map:
  width: 64

spread:
  sigma: 0.3

first_stage: # without the witness, which has nothing to say until reconstructions are faces
  epochs: 10
  objective: ${objective}
  spread:
    _target_: spreadlab.spread.LaplaceNoise
    sigma: ${spread.sigma}
  map:
    _target_: spreadlab.spread.DetailMap
    shape: ${image_shape}
    sharpening: ${oc.select:map.sharpening,0}

schedule:
  _target_: spreadlab.delta_vae.Schedule
  epochs: 190 # after the first stage
  steps_per_epoch: 1000
  batch_size: 64
  learning_rate: 1.0e-3
  decay: 1.0 # the learning rate is multiplied by this every decay_steps
  decay_steps: 100000
  cooldown_epochs: 80 # the rate falls to zero in this many last epochs
  mirror: true # flip half the training images
  validation_images: 1000 # for the curves

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-5

averaging:
  power: 15 # the networks' weights are averaged, with step t weighted as t^15

scales:
  medium:
    model: {latent_dim: 128, width: 96, encoder_width: 32, blocks: 0}
    map: {width: 24, depth: 4}
    first_stage: {epochs: 2}
    schedule: {epochs: 30, cooldown_epochs: 15, batch_size: 32, learning_rate: 2.0e-3}
  small:
    model: {latent_dim: 128, width: 32, encoder_width: 16, blocks: 0}
    map: {width: 16}
    first_stage: {epochs: 8}
    sampler: {images: 20000}
    schedule:
      epochs: 26
      cooldown_epochs: 16
      steps_per_epoch: 125
      batch_size: 32
      learning_rate: 3.0e-3
      validation_images: 200
  demo:
    model: {latent_dim: 16, width: 8, encoder_width: 8, blocks: 0}
    map: {width: 8}
    first_stage: {epochs: 5}
    schedule:
      epochs: 4
      cooldown_epochs: 0
      steps_per_epoch: 20
      batch_size: 16
      learning_rate: 5.0e-3
      validation_images: 32
