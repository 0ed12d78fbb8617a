# The detail map, and a learned channel that tells reconstructions from real images.
_target_: spreadlab.spread.WitnessMap
shape: ${image_shape}
sharpening: 4
contrast: [2, 2]
strength: 0.5 # the channel's pull on an image, as a share of the other channels'
width: 16
depth: 3
sigma: 0.04 # of the spread on the witness's input while it learns
learning_rate: 3.0e-3
