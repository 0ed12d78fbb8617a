# One process a device, each on its part of every batch. The δ-VAE and the belief net can use it.
defaults:
  - default

devices: auto # on each node: the tasks of srun or torchrun, or every GPU, or 2 on a CPU
num_nodes: auto
