# @package _global_
# An outside check: Mnih and Rezende's three linear layers, trained by VIMCO with five samples.
defaults:
  - override /recipe: sbn

model:
  latents: [200, 200, 200]
  hidden: []
  learn_prior: true
  alpha: 1.0
  groups: 1
  group_size: 5

noise_study:
  alphas: [] # with one group, α changes nothing
