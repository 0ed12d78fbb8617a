# @package _global_
# Figure 2(b): a fixed Gaussian spread.
defaults:
  - override /recipe: mnist
  - override /spread: gaussian
