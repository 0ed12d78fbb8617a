# Section 4.2: blocks of x + g(x), with g learned.
_target_: spreadlab.spread.ResidualMap
shape: ${image_shape}
blocks: 1
hidden_channels: [] # one linear convolution, as in appendix I; try [32,32]
c: 0.1 # the norm of each kernel
norm: reshaped # invertible for c below 1/3; fourier is for c below 1
