# @package _global_
# What the δ-VAE's recipes share.
defaults:
  - override /sampler: prior

family: spreadlab.delta_vae.experiment.DeltaVAEExperiment

schedule:
  _target_: spreadlab.delta_vae.Schedule
  batch_size: 100
  steps_per_epoch: null # one pass over the training images
  decay: 1.0 # the learning rate is multiplied by this every decay_steps
  decay_steps: 100000
  validation_images: 1000 # for the curves

averaging:
  power: null # a number p averages the networks' weights, with step t weighted as t^p

inspection: # of sharpness, and for copies of training images
  samples: 1000

fid:
  enabled: true
  weights: ${oc.env:SPREADLAB_FID_WEIGHTS,null} # null downloads the official file
  split: test # or validation; the held-out bound uses the same split
  samples: 10000
  references: null # the whole split
  exact: true # false runs Inception in bfloat16 where that is native: enough to rank settings
  prior: true # beside a fitted sampler, score the prior too, which takes as long again
