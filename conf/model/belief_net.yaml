# The α-VIMCO paper's section 2.
_target_: spreadlab.vimco.SigmoidBeliefNet
image_shape: ${image_shape}
latents: [200] # the stochastic layers, from the image upward
hidden: [200, 200, 200] # ReLU layers with batch norm between two stochastic ones; [] is linear
learn_prior: false # or it stays at 0.5
alpha: 0.75
groups: 5 # J
group_size: 5 # K
