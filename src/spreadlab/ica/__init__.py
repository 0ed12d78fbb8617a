"""Independent component analysis by spread maximum likelihood (section 5.2.1)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spreadlab.lazy import lazy_names

if TYPE_CHECKING:
    from spreadlab.ica.e_step import fused_e_step, literal_e_step, torch_e_step
    from spreadlab.ica.em import SpreadEM
    from spreadlab.ica.mixture import LaplaceMixture, make_problem
    from spreadlab.ica.module import EMModule
    from spreadlab.ica.scoring import amari_distance, relative_error

__all__ = [
    "EMModule",
    "LaplaceMixture",
    "SpreadEM",
    "amari_distance",
    "fused_e_step",
    "literal_e_step",
    "make_problem",
    "relative_error",
    "torch_e_step",
]

Matrix = NDArray[np.floating]

# Lazy, so that `SpreadICA` can be imported without PyTorch.
__getattr__ = lazy_names(
    __name__,
    EMModule="spreadlab.ica.module:EMModule",
    LaplaceMixture="spreadlab.ica.mixture:LaplaceMixture",
    SpreadEM="spreadlab.ica.em:SpreadEM",
    amari_distance="spreadlab.ica.scoring:amari_distance",
    fused_e_step="spreadlab.ica.e_step:fused_e_step",
    literal_e_step="spreadlab.ica.e_step:literal_e_step",
    make_problem="spreadlab.ica.mixture:make_problem",
    relative_error="spreadlab.ica.scoring:relative_error",
    torch_e_step="spreadlab.ica.e_step:torch_e_step",
)
