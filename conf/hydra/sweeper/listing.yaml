_target_: hydra_plugins.spreadlab_sweeps.ListingSweeper
max_batch_size: null
params: null
jobs_file: null # a JSON list of jobs, each a list of overrides
