seed: 0
run_dir: interrupted
stages_dir: runs/stages
cache_dir: cache
checkpoint:
  every_seconds: 3
  every_epochs: 10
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
  width: 3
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
trainer:
  accelerator: cpu
  precision: float32
  compile: false
logger:
  _target_: spreadlab.runs.tracking.Tracker
family: spreadlab.delta_vae.experiment.DeltaVAEExperiment
schedule:
  _target_: spreadlab.delta_vae.Schedule
  batch_size: 5
  steps_per_epoch: 3
  decay: 1.0
  decay_steps: 100000
  validation_images: 5
  epochs: 4
  learning_rate: 0.002
fid:
  enabled: false
  weights: null
  split: test
  samples: 10000
  references: null
first_stage:
  epochs: 1
  objective:
    _target_: spreadlab.delta_vae.PlainVAEObjective
  spread:
    _target_: spreadlab.spread.GaussianNoise
    sigma: 0.3
alternation:
  _target_: spreadlab.delta_vae.AlternateEpochs
  learning_rate: 5.0e-05
  model_epochs: 2
  spread_epochs: 2
experiment: mnist_learned_covariance
scale: demo
choices:
  scale: demo
  experiment: mnist_learned_covariance
  recipe: mnist
  logger: csv
  trainer: default
  objective: paper
  map: identity
  spread: low_rank
  model: mlp
  data: mnist
