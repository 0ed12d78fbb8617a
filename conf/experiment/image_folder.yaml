# @package _global_
# The recipe of celeba_best, on images of your own: data.path=DIR.
defaults:
  - override /recipe: celeba_best
  - override /data: folder

schedule:
  cooldown_epochs: 0 # so that a run can be given more epochs
  mirror: false # your images may show writing, or differ left and right

fid:
  enabled: auto # only if the held-out split has 100 images

scales:
  demo:
    fid: {enabled: false}
