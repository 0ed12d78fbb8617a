# @package _global_
# What the best recipes share. They are this project's, not the paper's: see docs/best.md.
defaults:
  - delta_vae
  - override /model: residual
  - override /spread: laplace
  - override /map: detail
  - override /objective: paper
  - override /sampler: mixture

first_stage: # a few epochs with another sigma would anneal the spread
  epochs: 0
  objective: ${objective}
  map: ${map}
  spread:
    _target_: spreadlab.spread.LaplaceNoise
    sigma: 1.0

averaging:
  power: 15

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-5
