seed: 0
run_dir: delta_vae/first_stage/run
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
  _target_: spreadlab.data.load_mnist
  root: data
  download: false
  bundled_sample: true
model:
  _target_: spreadlab.delta_vae.ResidualAutoencoder
  image_shape:
  - 1
  - 28
  - 28
  latent_dim: 2
  width: 2
  encoder_width: 2
  blocks: 1
  encoder_variance: diagonal
spread:
  _target_: spreadlab.spread.LaplaceNoise
  sigma: 0.2
map:
  _target_: spreadlab.spread.DetailMap
  shape:
  - 1
  - 28
  - 28
  sharpening: 0.0
  contrast:
  - 2
  window: 4
objective:
  _target_: spreadlab.delta_vae.PaperObjective
sampler:
  _target_: spreadlab.delta_vae.MixtureSampler
  components: 2
  iterations: 20
  images: 200
trainer:
  accelerator: cpu
  precision: float32
  compile: false
  capture: true
family: spreadlab.delta_vae.experiment.DeltaVAEExperiment
schedule:
  _target_: spreadlab.delta_vae.Schedule
  batch_size: 5
  steps_per_epoch: 3
  decay: 1.0
  decay_steps: 100000
  validation_images: 5
  epochs: 3
  learning_rate: 0.01
averaging:
  power: 15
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
first_stage:
  epochs: 1
  objective:
    _target_: spreadlab.delta_vae.PaperObjective
  map:
    _target_: spreadlab.spread.DetailMap
    shape:
    - 1
    - 28
    - 28
    sharpening: 0.0
    contrast:
    - 2
    window: 4
  spread:
    _target_: spreadlab.spread.LaplaceNoise
    sigma: 1.0
alternation:
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-05
experiment: mnist_best
scale: demo
choices:
  scale: demo
  experiment: mnist_best
  recipe: mnist_best
  trainer: default
  sampler: large_mixture
  objective: paper
  map: contrast
  spread: laplace
  model: residual
  data: mnist
  logger: csv
