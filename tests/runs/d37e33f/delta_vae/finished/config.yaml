seed: 0
run_dir: delta_vae/finished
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
  _target_: spreadlab.delta_vae.ResidualAutoencoder
  image_shape:
  - 1
  - 28
  - 28
  latent_dim: 2
  width: 2
  encoder_width: 2
  blocks: 1
  upsampling: transposed
  encoder_variance: diagonal
spread:
  _target_: spreadlab.spread.LaplaceNoise
  sigma: 0.2
map:
  _target_: spreadlab.spread.WitnessMap
  shape:
  - 1
  - 28
  - 28
  sharpening: 4
  contrast:
  - 2
  - 2
  strength: 0.5
  width: 2
  depth: 2
  sigma: 0.04
  learning_rate: 0.003
objective:
  _target_: spreadlab.delta_vae.PaperObjective
sampler:
  _target_: spreadlab.delta_vae.MixtureSampler
  components: 2
  iterations: 20
  images: 200
optimiser:
  _target_: spreadlab.muon.Muon
  betas:
  - 0.7
  - 0.99
  eps: 1.0e-08
  matrix_rate: 0.3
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
    _target_: spreadlab.delta_vae.PaperObjective
  map:
    _target_: spreadlab.spread.WitnessMap
    shape:
    - 1
    - 28
    - 28
    sharpening: 4
    contrast:
    - 2
    - 2
    strength: 0.5
    width: 2
    depth: 2
    sigma: 0.04
    learning_rate: 0.003
  spread:
    _target_: spreadlab.spread.LaplaceNoise
    sigma: 1.0
schedule:
  _target_: spreadlab.delta_vae.Schedule
  epochs: 3
  steps_per_epoch: 3
  batch_size: 5
  learning_rate: 0.01
  decay: 1.0
  decay_steps: 100000
  cooldown_epochs: 0
  mirror: false
  validation_images: 5
alternation:
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-05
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
dino:
  model: facebook/dinov2-small
  size: 112
experiment: mnist_best
scale: demo
choices:
  experiment: mnist_best
  scale: demo
  recipe: mnist_best
  trainer: default
  optimiser: muon
  sampler: large_mixture
  objective: paper
  map: witness
  spread: laplace
  model: residual
  data: mnist
  logger: csv
import_path: []
