# The bidirectional Helmholtz machine, on all JK samples. Its α is always ½.
_target_: spreadlab.vimco.Helmholtz
