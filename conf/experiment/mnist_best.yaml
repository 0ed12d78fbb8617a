# @package _global_
# Not in the paper: the best δ-VAE for digits that this project has found.
defaults:
  - override /recipe: mnist_best
