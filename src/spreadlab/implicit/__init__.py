"""The comparison of losses for implicit models, which can be sampled but have no likelihood."""
