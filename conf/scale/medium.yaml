# @package _global_
# The papers' networks and batch sizes for fewer steps: about five minutes a run on one H100.
