# @package _global_
data:
  points: 3000
iterations: 400
em:
  z_samples: 200
