# @package _global_
# ICA against the observation noise: data.gamma=0,0.001,0.01,0.05,0.1,0.2,0.5 over 10 seeds.
data:
  channels: 20
  sources: 10
  points: 20000
  gamma: 0.001
iterations: 2000
