# @package _global_
# The α-VIMCO paper's section 2. It gives no batch size, learning rate or binarisation.
defaults:
  - override /data: binarized_mnist
  - override /model: belief_net

family: spreadlab.vimco.experiment.BeliefNetExperiment

schedule:
  _target_: spreadlab.vimco.Schedule
  epochs: 1000
  steps_per_epoch: null # one pass over the training images
  batch_size: 100
  learning_rate: 1.0e-3
  decay: 0.99 # the learning rate is multiplied by this in each epoch after decay_after
  decay_after: 500
  max_gradient_norm: 5.0
  max_gradient_value: 1.0
  curve_images: null # of each held-out split; null is all of them
  keep: best # the epoch that is scored: the best by the validation bound, or the last

likelihood:
  samples: 5000

noise_study: # of the trained net, on one batch of validation images
  alphas: [0, 0.1, 0.5, 0.75, 0.9, 1]
  repeats: 500
