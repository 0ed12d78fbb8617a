# @package _global_
# Table 1's baseline: a plain VAE with an observation variance of 0.5.
defaults:
  - override /recipe: celeba
  - override /objective: vae

spread:
  sigma: 0.7071067811865476
