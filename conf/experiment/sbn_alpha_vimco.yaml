# @package _global_
# The α-VIMCO paper's Figure 1: a belief net, with model.alpha=0.1,0.5,0.75,0.9.
defaults:
  - override /recipe: sbn
