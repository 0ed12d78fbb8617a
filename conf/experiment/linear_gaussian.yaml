# @package _global_
# Section 5.1 and appendices E and K: small cases with exact answers.
defaults:
  - override /recipe: linear_gaussian
