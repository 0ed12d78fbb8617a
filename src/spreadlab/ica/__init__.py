"""Independent component analysis by spread maximum likelihood (section 5.2.1)."""

from spreadlab.ica.e_step import fused_e_step, literal_e_step, torch_e_step
from spreadlab.ica.em import SpreadEM
from spreadlab.ica.mixture import LaplaceMixture, make_problem
from spreadlab.ica.scoring import amari_distance, relative_error

__all__ = [
    "LaplaceMixture",
    "SpreadEM",
    "amari_distance",
    "fused_e_step",
    "literal_e_step",
    "make_problem",
    "relative_error",
    "torch_e_step",
]
