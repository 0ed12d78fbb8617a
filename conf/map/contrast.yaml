# The detail map with one octave of contrast and no sharpening, which suits digits.
_target_: spreadlab.spread.DetailMap
shape: ${image_shape}
sharpening: 0.0
contrast: [2]
window: 4
