# @package _global_
# Not in the paper: the best δ-VAE for faces that this project has found.
defaults:
  - override /recipe: celeba_best
