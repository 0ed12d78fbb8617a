"""Independent component analysis by spread maximum likelihood (section 5.2.1)."""

from typing import TYPE_CHECKING

from spreadlab.ica.e_step import fused_e_step, literal_e_step, torch_e_step
from spreadlab.ica.em import SpreadEM
from spreadlab.ica.mixture import LaplaceMixture, make_problem
from spreadlab.ica.scoring import amari_distance, relative_error
from spreadlab.lazy import lazy_names

if TYPE_CHECKING:
    from spreadlab.ica.module import EMModule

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

__getattr__ = lazy_names(__name__, EMModule="spreadlab.ica.module:EMModule")
