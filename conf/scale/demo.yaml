# @package _global_
# Under 30 seconds, with no download and no FID. The sizes are in scale/recipe/<recipe>_demo.yaml.
defaults:
  - override /logger: csv

checkpoint:
  every_seconds: 3
trainer:
  compile: false
