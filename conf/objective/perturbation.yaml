# Appendix F: a second-order expansion in the noise, instead of sampling it.
_target_: spreadlab.delta_vae.PerturbationObjective
approximates: paper # or elbo, which is eq. 40
probes: 1 # Hessian-vector products a step; null takes the exact trace, with one for each pixel
