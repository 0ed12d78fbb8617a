# The detail map with more weight on contrast, which asks the decoder for texture.
_target_: spreadlab.spread.DetailMap
shape: ${image_shape}
sharpening: 4
contrast: [5, 5]
window: 4
