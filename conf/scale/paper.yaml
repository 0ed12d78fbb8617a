# @package _global_
# The papers' settings, which are those in recipe/.
