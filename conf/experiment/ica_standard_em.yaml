# @package _global_
# Figure 1, blue: ICA by standard EM, which freezes as the observation noise vanishes.
defaults:
  - override /recipe: ica

em:
  spread: false
