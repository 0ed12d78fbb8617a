# @package _global_
family: spreadlab.linear_gaussian.experiment.LinearGaussianExperiment

data_variance: 4.0
spread_variance: 1.0

fit: # the scale that each objective learns
  points: 1000000

estimation: # spread maximum likelihood, for each number of points and of noisy copies of a point
  points: [10, 100, 1000, 10000]
  draws: [1, 10]
  repeats: 10000

pca:
  points: 1000
  dimensions: 10
  components: 3

trainer:
  accelerator: cpu
  compile: false

scales:
  demo:
    fit: {points: 50000}
    estimation: {points: [10, 100, 1000], repeats: 1000}
