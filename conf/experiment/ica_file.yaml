# @package _global_
# Separate a recording of your own with SpreadICA. It is the same at every scale.
defaults:
  - override /recipe: recording
  - override /logger: csv
