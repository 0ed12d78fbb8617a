# Reweighted wake-sleep's wake phase, on all JK samples. It does not use α.
_target_: spreadlab.vimco.WakeSleep
