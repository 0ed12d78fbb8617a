# @package _global_
# Not in the paper: the paper's net and 25 samples, with α annealed. See docs/estimators.md.
defaults:
  - override /recipe: sbn

model:
  alpha: 0.0
  groups: 25
  group_size: 1

estimator:
  centre_weights: true

schedule:
  learning_rate: 4.0e-3
  decay: 1.0
  alpha_start: 0.997
  alpha_epochs: 1000
  cooldown_epochs: 500

noise_study:
  alphas: []

scales:
  medium:
    schedule: {alpha_epochs: 50, cooldown_epochs: 25}
  small:
    schedule: {alpha_epochs: 30, cooldown_epochs: 15}
  demo:
    schedule: {alpha_epochs: 10, cooldown_epochs: 5}
