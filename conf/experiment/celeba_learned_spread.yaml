# @package _global_
# Table 1 and Figure 3(b): a Gaussian spread after a learned injective map.
defaults:
  - override /recipe: celeba
  - override /map: residual
