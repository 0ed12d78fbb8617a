# The rate is schedule.learning_rate. The losses are sums over pixels, so it needs a lower one.
_target_: torch.optim.SGD
momentum: 0.9
weight_decay: 0.0
