seed: 0
run_dir: run
stages_dir: null
cache_dir: cache
optimized_metric: null
checkpoint:
  every_seconds: 300
  every_epochs: 10
logger:
  _target_: pytorch_lightning.loggers.logger.DummyLogger
trainer:
  accelerator: cpu
  precision: auto
  compile: false
  capture: true
  gradient_clip_val: null
  gradient_clip_algorithm: null
  profiler: null
  fast_dev_run: null
  detect_anomaly: null
family: spreadlab.ica.file_experiment.FileExperiment
data:
  path: monday.csv
  columns: null
  exclude: []
  decimal: null
  rate: null
model:
  components: null
  sigma: 0.01
  tol: 0.0001
  max_iter: 2000
  remove:
  - 3
  fitted: null
experiment: ica_file
scale: paper
choices:
  experiment: ica_file
  scale: paper
  recipe: recording
  trainer: default
  logger: csv
import_path: []
