# @package _global_
family: spreadlab.recordings.experiment.FileExperiment

data:
  path: null # delimited text, .edf, .bdf, .npy or .wav; or a list or a folder of WAV files
  columns: null # the columns to use, by name or by number from 1; null is all that hold signals
  exclude: [] # more columns to leave out
  decimal: null # point or comma, for text in which 1,040 could be either
  skip_rows: null # the lines of text above the header; null finds them
  rate: null # samples per second, for a file that does not say
  bad_times: [] # stretches to leave out and copy unchanged, in seconds, such as [[0,1.5],[60,62]]

model:
  components: null # the rank of the data
  highpass: null # the fit's cut-off in Hz; null is 1 Hz if the recording drifts, and 0 is none
  sigma: 0.01
  tol: 1.0e-4
  max_iter: 2000
  remove: [] # the sources to take out of a copy of the recording, by their numbers in sources.png
  fitted: null # a finished run, whose separation is applied in place of a new one

trainer:
  accelerator: cpu
  compile: false
