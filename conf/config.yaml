# Settings apply in this order: the parts' files, the recipe, the recipe's `scales` entry for the
# chosen scale, the experiment, and the command line.
defaults:
  - _self_
  - logger: wandb
  - data: null
  - model: null
  - spread: null
  - map: null
  - objective: null
  - sampler: null
  - optimiser: null
  - callbacks: null
  - trainer: default
  - recipe: null
  - scale: paper
  - experiment: null
  - override hydra/job_logging: stdout
  - override hydra/sweeper: listing

seed: 0
image_shape: null # (C, H, W); null takes it from the data
run_dir: null # runs/<experiment>-<scale>-seed<seed>, and a digest of any other changed settings
stages_dir: null # shared first stages: stages/, beside the run directory
cache_dir: ${oc.env:SPREADLAB_CACHE,${user_cache:}}
optimized_metric: null # the metric that a job returns, for Hydra's sweepers

checkpoint:
  every_seconds: 300
  every_epochs: 10

hydra:
  # spreadlab names and writes the run directory itself.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  job_logging:
    root:
      level: WARNING
    loggers:
      spreadlab:
        level: INFO
      submitit: # its INFO says "Job completed successfully" of a job that raised an error
        level: WARNING
  job:
    name: spreadlab
