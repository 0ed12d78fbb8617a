# Not the paper's: strided convolutions, with residual blocks in the decoder.
_target_: spreadlab.delta_vae.ResidualAutoencoder
image_shape: ${image_shape}
latent_dim: 128
width: 32 # the decoder's channels at half the image's size; they double at each smaller one
encoder_width: 16
blocks: 1 # at each of the decoder's sizes but the largest
upsampling: transposed # or nearest: repeat each pixel, and then convolve
encoder_variance: diagonal # or scalar: one learned number
