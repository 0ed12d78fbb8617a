# For many images and few latents: each component needs enough codes to fit its covariance.
_target_: spreadlab.delta_vae.MixtureSampler
components: 50
iterations: 20
images: null
