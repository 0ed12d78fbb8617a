# @package _global_
# What the δ-VAE's recipes share.
family: spreadlab.delta_vae.experiment.DeltaVAEExperiment

schedule:
  _target_: spreadlab.delta_vae.Schedule
  batch_size: 100
  steps_per_epoch: null # one pass over the training images
  decay: 1.0 # the learning rate is multiplied by this every decay_steps
  decay_steps: 100000
  validation_images: 1000 # for the curves

fid:
  enabled: true
  weights: ${oc.env:SPREADLAB_FID_WEIGHTS,null} # null downloads the official file
  split: test # or validation; the held-out bound uses the same split
  samples: 10000
  references: null # the whole split
