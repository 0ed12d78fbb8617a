# @package _global_
# Figure 1, orange: EM through a Gaussian spread.
defaults:
  - override /recipe: ica
