seed: 0
run_dir: ica/finished
stages_dir: null
cache_dir: cache
optimized_metric: null
checkpoint:
  every_seconds: 3
  every_epochs: 500
logger:
  _target_: pytorch_lightning.loggers.logger.DummyLogger
data:
  channels: 4
  sources: 2
  points: 200
  gamma: 0.001
iterations: 8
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
family: spreadlab.ica.experiment.EMExperiment
model:
  _target_: spreadlab.ica.LaplaceMixture
  channels: 4
  components: 2
em:
  _target_: spreadlab.ica.SpreadEM
  spread: true
  sigma_factor: 2.5
  least_sigma: 0.001
  y_samples: 1
  z_samples: 20
  e_step: auto
experiment: ica_spread_em
scale: demo
choices:
  experiment: ica_spread_em
  scale: demo
  recipe: ica
  trainer: default
  data: figure_1a
  logger: csv
import_path: []
