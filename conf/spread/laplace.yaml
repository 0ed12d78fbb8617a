_target_: spreadlab.spread.LaplaceNoise
sigma: 0.3 # the scale b; the standard deviation is 1.41 b
