# @package _global_
# ICA against the number of points: data.points=100,300,1000,3000,10000,20000 over 50 seeds.
data:
  channels: 10
  sources: 5
  points: 20000
  gamma: 0.2
iterations: 500
