# @package _global_
# A fixed number of steps, at most 30 minutes a run on two AVX2 cores. The sizes are in
# scale/recipe/<recipe>_small.yaml.
