# Section 4.1: a covariance of sigma^2 I + L L^T, with L learned.
_target_: spreadlab.spread.LowRankGaussianNoise
shape: ${image_shape}
sigma: 0.3
rank: 20
norm: null # a number fixes the Frobenius norm of L
