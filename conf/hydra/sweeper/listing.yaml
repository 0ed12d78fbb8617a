_target_: hydra_plugins.spreadlab_sweeps.ListingSweeper
max_batch_size: null
params: null
