# @package _global_
# Under 30 seconds, with no download and no FID.
defaults:
  - override /logger: csv

checkpoint:
  every_seconds: 3
trainer:
  compile: false
