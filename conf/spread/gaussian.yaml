_target_: spreadlab.spread.GaussianNoise
sigma: 0.3 # the standard deviation
