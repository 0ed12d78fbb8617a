# Eq. 27: the decoder is scored against the noisy image.
_target_: spreadlab.delta_vae.ElboObjective
