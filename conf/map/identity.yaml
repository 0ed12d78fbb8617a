_target_: spreadlab.spread.IdentityMap
