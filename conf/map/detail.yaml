# A fixed map under which fine detail counts for more.
_target_: spreadlab.spread.DetailMap
shape: ${image_shape}
sharpening: 4 # x + sharpening * (x - blur(x))
contrast: [2, 2] # a weight for each octave of local contrast, finest first
window: 4 # the side, in that octave's pixels, over which contrast is averaged
