# Appendix H.
_target_: spreadlab.delta_vae.MLPAutoencoder
image_shape: ${image_shape}
latent_dim: 64
width: 400
depth: 3
encoder_variance: diagonal # or scalar: one learned number
