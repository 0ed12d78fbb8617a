# Not the paper's: convolutions throughout, with a code that is a small image. Use sampler=flow.
_target_: spreadlab.delta_vae.SpatialAutoencoder
image_shape: ${image_shape}
code_channels: 12
halvings: 3 # from the image's size to the code's
width: 32 # the decoder's channels at half the image's size; they double at each smaller one
encoder_width: 16
blocks: 1
