seed: 0
run_dir: belief_net/interrupted
stages_dir: null
cache_dir: cache
optimized_metric: null
checkpoint:
  every_seconds: 3
  every_epochs: 10
logger:
  _target_: pytorch_lightning.loggers.logger.DummyLogger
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
  alpha: 0
  groups: 5
  group_size: 5
optimiser:
  _target_: torch.optim.Adam
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
trainer:
  accelerator: cpu
  precision: float32
  compile: false
  capture: true
  gradient_clip_val: null
  gradient_clip_algorithm: null
  profiler: null
  fast_dev_run: null
  detect_anomaly: null
estimator:
  _target_: spreadlab.vimco.AlphaVIMCO
  control_variate: geometric
  centre_weights: false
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
  alpha_start: 0.9
  alpha_epochs: 2
  alpha_shape: geometric
  cooldown_epochs: 0
  cooldown_shape: linear
likelihood:
  samples: 4
  validation_images: 1000
  test: true
noise_study:
  alphas: []
  repeats: 10
experiment: sbn_alpha_vimco
scale: demo
choices:
  experiment: sbn_alpha_vimco
  scale: demo
  recipe: sbn
  estimator: alpha_vimco
  trainer: default
  optimiser: adam
  model: belief_net
  data: binarized_mnist
  logger: csv
import_path: []
