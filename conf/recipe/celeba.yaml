# @package _global_
# Appendix I.
defaults:
  - delta_vae
  - override /data: celeba
  - override /model: conv
  - override /spread: gaussian
  - override /map: identity
  - override /objective: paper

spread:
  sigma: 0.5

first_stage: # with no map and the noise held fixed
  epochs: 300
  objective: ${objective}
  spread: ${spread}

schedule:
  epochs: 200 # after the first stage
  learning_rate: 1.0e-4
  decay: 0.9

alternation: # used if the spread has something to learn
  _target_: spreadlab.delta_vae.AlternateSteps
  learning_rate: 1.0e-5
