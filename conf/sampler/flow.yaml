# Codes from a flow, trained after the networks on the codes of training images.
_target_: spreadlab.delta_vae.FlowSampler
channels: ${oc.select:model.code_channels,null} # at each position of a spatial code
width: 256
depth: 4
epochs: 50
steps_per_epoch: 100
batch_size: 256
learning_rate: 2.0e-3
integration_steps: 10
images: null # the most training images to use; null is all of them
