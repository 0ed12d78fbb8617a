# The detail map with sharpening alone.
_target_: spreadlab.spread.DetailMap
shape: ${image_shape}
sharpening: 4
contrast: []
window: 4
