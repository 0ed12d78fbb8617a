# @package _global_
# What every recipe for a δ-VAE starts from: how it is scored.
family: spreadlab.delta_vae.experiment.DeltaVAEExperiment

inspection: # of sharpness, and for copies of training images
  samples: 1000

fid:
  enabled: true
  weights: ${oc.env:SPREADLAB_FID_WEIGHTS,null} # null downloads the official file
  split: test # or validation; the held-out bound uses the same split
  samples: 10000
  references: null # the whole split
  exact: true # false runs Inception in bfloat16 where that is native: enough to rank settings
  prior: true # beside a fitted sampler, score the prior too, which takes as long again

dino: # a second distance, of the same images as FID
  model: facebook/dinov2-small # a name on Hugging Face, or a folder; null leaves it out
  size: 112

scales:
  small:
    fid: {samples: 2000, references: 2000}
  demo:
    data: {bundled_sample: true, max_per_split: 256, download: false}
    inspection: {samples: 64}
    fid: {enabled: false}
