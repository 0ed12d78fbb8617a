# Many small components, left near where k-means puts them: it fits as quickly as `mixture`.
_target_: spreadlab.delta_vae.MixtureSampler
components: 150
iterations: 2
images: null
