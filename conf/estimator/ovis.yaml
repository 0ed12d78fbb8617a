# OVIS on all JK samples, at model.alpha. It is unbiased when α, gamma and epsilon are all 0.
_target_: spreadlab.vimco.OVIS
gamma: 1.0
epsilon: 1.1920929e-7 # the least value of 1 − v, for a normalised weight v
