# @package _global_
# Figure 2(c, d): a Gaussian spread with a learned covariance of rank 20.
defaults:
  - override /recipe: mnist
  - override /spread: low_rank
