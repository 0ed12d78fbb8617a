# @package _global_
iterations: 500
