# @package _global_
# spread_loss, or one of four peers, on ten models that can be sampled but have no likelihood.
defaults:
  - override /recipe: loss_comparison
