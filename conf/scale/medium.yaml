# @package _global_
# The papers' networks and batch sizes for fewer steps, sized for minutes on one H100.
