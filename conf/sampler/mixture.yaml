# Codes from a Gaussian mixture, fitted after training to the codes of training images.
_target_: spreadlab.delta_vae.MixtureSampler
components: 10
iterations: 20 # of EM
images: null # the most training images to use; null is all of them
