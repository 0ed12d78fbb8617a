# @package _global_
# Figure 1, orange: ICA by EM through a Gaussian spread.
defaults:
  - override /recipe: ica
