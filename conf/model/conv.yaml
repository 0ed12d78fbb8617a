# Appendix I.
_target_: spreadlab.delta_vae.ConvAutoencoder
image_shape: ${image_shape}
latent_dim: 100
width: 128 # channels nearest the image; they double three times
decoder: paper # or authors: that of their code, which starts from 4 x 4 with a ReLU
encoder_variance: diagonal # or scalar: one learned number
