# @package _global_
family: spreadlab.ica.file_experiment.FileExperiment

data:
  path: null # delimited text, .npy or .wav, with one row a sample
  columns: null # the columns to use, by name or by number from 1; null is all of them
  exclude: [] # the columns to leave out, such as a time column

model:
  components: null # the rank of the data
  sigma: 0.07
  tol: 1.0e-5
  max_iter: 2000

trainer:
  accelerator: cpu
  compile: false
