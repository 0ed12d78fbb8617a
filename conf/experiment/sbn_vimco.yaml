# @package _global_
# Its baselines: standard VIMCO on five groups of five, or with model.groups=1 model.group_size=25.
defaults:
  - override /recipe: sbn

model:
  alpha: 1.0
