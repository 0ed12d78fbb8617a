# @package _global_
# Table 1 and Figure 3(a): a fixed Gaussian spread.
defaults:
  - override /recipe: celeba
  - override /map: identity
