# @package _global_
# The papers' settings. The image models and belief nets need a GPU.
