# A plain VAE: no noise is added, and `spread` is the observation model.
_target_: spreadlab.delta_vae.PlainVAEObjective
