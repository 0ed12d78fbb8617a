# @package _global_
# Figure 2(a): a fixed Laplace spread.
defaults:
  - override /recipe: mnist
  - override /spread: laplace
