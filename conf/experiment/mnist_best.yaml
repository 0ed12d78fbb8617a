# @package _global_
# Not in the paper: the best δ-VAE that this project's search has found.
defaults:
  - override /recipe: mnist_best
