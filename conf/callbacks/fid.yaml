fid: # adds validation_fid to a δ-VAE's curves
  _target_: spreadlab.delta_vae.callbacks.ValidationFID
  every_epochs: 10
  samples: 1000
  references: 1000
  weights: ${fid.weights}
  cache_dir: ${cache_dir}
