# Jobs side by side on this machine.
_target_: hydra_plugins.spreadlab_sweeps.LocalLauncher
jobs: auto # at once: one for each gpus_per_job GPUs, or without a GPU one for each core
gpus_per_job: 1
