# @package _global_
# Appendix H. It gives no batch size, so this takes CelebA's.
defaults:
  - delta_vae
  - override /data: mnist
  - override /model: mlp
  - override /spread: gaussian
  - override /map: identity
  - override /objective: paper

first_stage:
  epochs: 1
  objective:
    _target_: spreadlab.delta_vae.PlainVAEObjective
  spread:
    _target_: spreadlab.spread.GaussianNoise
    sigma: 0.3

schedule:
  epochs: 200 # after the first stage
  learning_rate: 5.0e-4

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateEpochs
  learning_rate: 5.0e-5
  model_epochs: 10
  spread_epochs: 2

trainer:
  precision: float32 # products this small leave bfloat16 little to gain
