# Codes from N(0, I), as in the paper.
_target_: spreadlab.delta_vae.PriorSampler
