# @package _global_
# Section 5.2.1 and Figure 1.
defaults:
  - override /data: figure_1a

family: spreadlab.ica.experiment.EMExperiment

model:
  _target_: spreadlab.ica.LaplaceMixture
  channels: ${data.channels}
  components: ${data.sources}

em:
  _target_: spreadlab.ica.SpreadEM
  spread: true
  sigma_factor: 2.5
  least_sigma: 0.001
  y_samples: 1 # S_y
  z_samples: 1000 # S_z
  e_step: auto # literal, fused or torch

trainer:
  precision: float32 # of the draws and weights; the sums and the estimate are float64
  compile: false
checkpoint:
  every_epochs: 500

scales:
  small:
    iterations: 500
  demo:
    iterations: 400
    data: {points: 3000}
    em: {z_samples: 200}
