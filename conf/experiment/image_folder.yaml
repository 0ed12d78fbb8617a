# @package _global_
# The recipe of celeba_best, on images of your own: data.path=DIR.
defaults:
  - override /recipe: celeba_best
  - override /data: folder

fid:
  enabled: auto # only if the held-out split has 100 images

scales:
  demo:
    fid: {enabled: false}
