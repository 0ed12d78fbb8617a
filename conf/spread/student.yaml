_target_: spreadlab.spread.StudentNoise
sigma: 0.1 # the scale
degrees: 3.0 # of freedom: 1 is Cauchy noise, and many are Gaussian
