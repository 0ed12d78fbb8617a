"""`SpreadICA`, a separator with scikit-learn's interface. It needs no PyTorch."""

from spreadlab.ica.estimator.spread_ica import (
    GaussianSourcesWarning,
    OutlierWarning,
    SpreadICA,
    count_components,
)

__all__ = ["GaussianSourcesWarning", "OutlierWarning", "SpreadICA", "count_components"]
