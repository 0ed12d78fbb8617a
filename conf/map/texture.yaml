# The detail map with more weight on contrast, which asks the decoder for texture.
defaults:
  - detail

contrast: [5, 5]
