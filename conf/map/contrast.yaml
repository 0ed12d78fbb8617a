# The detail map with one octave of contrast and no sharpening, which suits digits.
defaults:
  - detail

sharpening: 0.0
contrast: [2]
