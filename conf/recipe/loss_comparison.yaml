# @package _global_
family: spreadlab.implicit.experiment.LossComparison

loss: spread # or spread_noisy, energy, mmd, sliced, sinkhorn
problems:
  [g_and_k, far_circle, low_rank, scales, moving_average, drug_levels, outliers, ring, manifold, digits]
batch_size: 128
repeats: 3 # the reported fits of each problem; one more seed chooses the rate

search: # from a problem's entry in `rates`, outwards until the best rate has two worse neighbours
  factor: 3
  max_rates: 5

steps:
  g_and_k: 800
  far_circle: 800
  low_rank: 800
  scales: 500
  moving_average: 500
  drug_levels: 500
  outliers: 500
  ring: 1000
  manifold: 1000
  digits: 1000

rates:
  g_and_k: 0.05
  far_circle: 0.2
  low_rank: 0.03
  scales: 0.03
  moving_average: 0.02
  drug_levels: 0.02
  outliers: 0.02
  ring: 0.01
  manifold: 0.01
  digits: 0.01

trainer:
  accelerator: cpu
  compile: false

scales:
  demo:
    problems: [far_circle, scales, drug_levels]
    batch_size: 32
    repeats: 2
    search: {max_rates: 1}
    steps: {far_circle: 300, scales: 150, drug_levels: 150}
