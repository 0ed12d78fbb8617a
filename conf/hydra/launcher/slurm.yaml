# A SLURM job array, through submitit. Its other keys, such as account and qos, work too.
defaults:
  - submitit_slurm

partition: null # the cluster's default
gpus_per_node: 1 # 0 for none
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
signal_delay_s: 120 # the warning before the time limit, in which a job saves and requeues
max_num_timeout: 100 # submitit's own 0 would never requeue
stderr_to_stdout: true
additional_parameters:
  requeue: true # whatever the cluster's default for pre-empted jobs
