# @package _global_
# Smaller and shorter: at most 30 minutes a run on two CPU cores.
