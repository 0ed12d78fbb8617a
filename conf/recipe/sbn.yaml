# @package _global_
# The α-VIMCO paper's section 2. It gives no batch size, learning rate or binarisation.
defaults:
  - /estimator: alpha_vimco
  - override /data: binarized_mnist
  - override /model: belief_net
  - override /optimiser: adam

family: spreadlab.vimco.experiment.BeliefNetExperiment

data:
  binary: true # for data=npy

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
  alpha_start: null # α moves from this to model.alpha in the first alpha_epochs
  alpha_epochs: null
  alpha_shape: geometric # in 1 − α; or linear
  cooldown_epochs: 0 # the rate falls to zero in this many last epochs, on top of the decay
  cooldown_shape: linear # or cosine

likelihood:
  samples: 5000
  validation_images: 1000 # null is all of them
  test: true # false leaves the test split out of the curves and the scores, as a search should

noise_study: # of the trained net and its estimator, on one batch of validation images
  alphas: [0, 0.1, 0.5, 0.75, 0.9, 1]
  repeats: 500

scales:
  medium:
    schedule:
      epochs: 50
      steps_per_epoch: 500
      decay_after: 25
      decay: 0.818 # the rate ends 150 times lower, as at full scale
      curve_images: 1000
    likelihood: {samples: 1000}
    noise_study: {repeats: 200}
  small:
    schedule:
      epochs: 30
      steps_per_epoch: 500
      decay_after: 15
      decay: 0.715 # the rate ends 150 times lower, as at full scale
      curve_images: 1000
    likelihood: {samples: 1000}
    noise_study: {repeats: 200}
  demo:
    data: {bundled_sample: true, download: false}
    model: {latents: [24], hidden: [64]}
    schedule:
      epochs: 10
      steps_per_epoch: 60
      batch_size: 32
      learning_rate: 1.0e-2
      decay_after: 5
      decay: 0.7
      curve_images: 200
    likelihood: {samples: 100}
    noise_study: {repeats: 10}
