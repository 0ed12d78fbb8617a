# A SLURM job array, through submitit. Its other keys, such as account and qos, work too.
defaults:
  - submitit_slurm

_target_: hydra_plugins.spreadlab_sweeps.SlurmLauncher
partition: null # the cluster's default
gpus_per_node: 1 # 0 for none
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
signal_delay_s: 120 # the warning before the time limit, in which a job saves and requeues
max_num_timeout: 100 # submitit's own 0 would never requeue
stderr_to_stdout: true
setup: # from SLURM 22.05 to 23.11, srun does not inherit cpus_per_task
  - test -z "$SLURM_CPUS_PER_TASK" || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
additional_parameters:
  requeue: true # whatever the cluster's default for pre-empted jobs
