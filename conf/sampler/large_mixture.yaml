# For many images and few latents: each component needs enough codes to fit its covariance.
defaults:
  - mixture

components: 50
