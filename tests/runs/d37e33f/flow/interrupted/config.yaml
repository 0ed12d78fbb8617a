seed: 0
run_dir: flow/interrupted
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
  _target_: spreadlab.data.load_mnist
  root: data
  download: false
  bundled_sample: true
model:
  _target_: spreadlab.delta_vae.MLPAutoencoder
  image_shape:
  - 1
  - 28
  - 28
  latent_dim: 2
  width: 2
  depth: 1
  encoder_variance: diagonal
spread:
  _target_: spreadlab.spread.LowRankGaussianNoise
  shape:
  - 1
  - 28
  - 28
  sigma: 0.3
  rank: 1
  norm: null
map:
  _target_: spreadlab.spread.IdentityMap
objective:
  _target_: spreadlab.delta_vae.PaperObjective
sampler:
  _target_: spreadlab.delta_vae.FlowSampler
  channels: null
  width: 32
  depth: 1
  epochs: 2
  steps_per_epoch: 2
  batch_size: 4
  learning_rate: 0.002
  integration_steps: 10
  images: 20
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
family: spreadlab.delta_vae.experiment.DeltaVAEExperiment
first_stage:
  epochs: 1
  objective:
    _target_: spreadlab.delta_vae.PlainVAEObjective
  spread:
    _target_: spreadlab.spread.GaussianNoise
    sigma: 0.3
schedule:
  _target_: spreadlab.delta_vae.Schedule
  epochs: 3
  steps_per_epoch: 3
  batch_size: 5
  learning_rate: 0.002
  decay: 1.0
  decay_steps: 100000
  cooldown_epochs: 0
  mirror: false
  validation_images: 5
alternation:
  _target_: spreadlab.delta_vae.AlternateEpochs
  learning_rate: 5.0e-05
  model_epochs: 1
  spread_epochs: 1
averaging:
  power: null
inspection:
  samples: 4
fid:
  enabled: false
  weights: null
  split: test
  samples: 10000
  references: null
  exact: true
  prior: true
dino:
  model: facebook/dinov2-small
  size: 112
experiment: mnist_learned_covariance
scale: demo
choices:
  experiment: mnist_learned_covariance
  scale: demo
  recipe: mnist
  trainer: default
  optimiser: adam
  sampler: flow
  objective: paper
  map: identity
  spread: low_rank
  model: mlp
  data: mnist
  logger: csv
import_path: []
