# wandb sweep examples/wandb_sweep.yaml
method: bayes
run_cap: 20
metric:
  name: fid
  goal: minimize
parameters:
  spread.sigma: {min: 0.05, max: 0.6, distribution: log_uniform_values}
  schedule.learning_rate: {min: 1.0e-4, max: 3.0e-3, distribution: log_uniform_values}
command:
  - ${env}
  - spreadlab
  - experiment=mnist_laplace
  - scale=small
  - fid.split=validation # the test split chooses nothing
  - logger=wandb
  - ${args_no_hyphens} # each parameter as KEY=VALUE, which is how Hydra reads it
