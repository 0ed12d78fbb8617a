# Unbiased for the bound that model.alpha, model.groups and model.group_size define.
_target_: spreadlab.vimco.AlphaVIMCO
control_variate: geometric # or arithmetic: the mean of the others that replaces a sample's weight
centre_weights: false # true also subtracts 1/JK from each normalised weight
