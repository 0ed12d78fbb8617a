# @package _global_
# The baseline: a plain VAE with a Gaussian observation model of the same sigma.
defaults:
  - override /recipe: mnist
  - override /objective: vae
