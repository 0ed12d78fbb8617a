# Eq. 56-58: the decoder is scored against the clean image.
_target_: spreadlab.delta_vae.PaperObjective
