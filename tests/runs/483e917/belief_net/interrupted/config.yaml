seed: 0
run_dir: belief_net/interrupted
stages_dir: null
cache_dir: cache
checkpoint:
  every_seconds: 3
  every_epochs: 10
logger:
  _target_: spreadlab.runs.tracking.Tracker
image_shape:
- 1
- 28
- 28
data:
  _target_: spreadlab.data.binary.load_binarized_mnist
  root: data
  download: false
  bundled_sample: true
model:
  _target_: spreadlab.vimco.SigmoidBeliefNet
  image_shape:
  - 1
  - 28
  - 28
  latents:
  - 2
  hidden:
  - 2
  learn_prior: false
  alpha: 0.75
  groups: 5
  group_size: 5
trainer:
  accelerator: cpu
  precision: float32
  compile: false
  capture: true
family: spreadlab.vimco.experiment.BeliefNetExperiment
schedule:
  _target_: spreadlab.vimco.Schedule
  epochs: 3
  steps_per_epoch: 3
  batch_size: 5
  learning_rate: 0.01
  decay: 0.7
  decay_after: 5
  max_gradient_norm: 5.0
  max_gradient_value: 1.0
  curve_images: 5
  keep: best
likelihood:
  samples: 4
noise_study:
  alphas: []
  repeats: 10
experiment: sbn_alpha_vimco
scale: demo
choices:
  scale: demo
  experiment: sbn_alpha_vimco
  recipe: sbn
  trainer: default
  model: belief_net
  data: binarized_mnist
  logger: csv
