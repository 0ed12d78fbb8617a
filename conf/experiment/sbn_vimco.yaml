# @package _global_
# The α-VIMCO paper's baseline: a belief net trained by standard VIMCO.
defaults:
  - override /recipe: sbn

model:
  alpha: 1.0
