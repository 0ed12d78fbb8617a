"""One iteration of EM for x = Az + γε, with or without a spread (eq. 19 and 22)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spreadlab.errors import require_choice, require_count, require_positive
from spreadlab.ica.e_step import EStep, fused_e_step, literal_e_step, torch_e_step
from spreadlab.parts import Part

E_STEPS: dict[str, EStep] = {
    "literal": literal_e_step,
    "fused": fused_e_step,
    "torch": torch_e_step,
}


@dataclass(frozen=True)
class SpreadEM(Part):
    """The paper's settings. With `spread` off it is standard EM, which freezes as γ → 0.

    The spread is σ = max(`least_sigma`, `sigma_factor` · √mean(AAᵀ)), at the current estimate A.
    `e_step` "auto" is the fused form on a CPU and the PyTorch one elsewhere.
    """

    spread: bool = True
    sigma_factor: float = 2.5
    least_sigma: float = 0.001
    y_samples: int = 1
    z_samples: int = 1000
    e_step: str = "auto"

    def __post_init__(self) -> None:
        require_positive("sigma_factor", self.sigma_factor)
        require_positive("least_sigma", self.least_sigma)
        require_count("y_samples", self.y_samples)
        require_count("z_samples", self.z_samples)
        require_choice("e_step", self.e_step, ("auto", *E_STEPS))

    def sigma(self, mixing: Tensor) -> float:
        # mean(AAᵀ) is the squared norm of A's mean row, which cannot round to below zero.
        adaptive = self.sigma_factor * mixing.mean(dim=0).norm().item()
        return max(self.least_sigma, adaptive) if self.spread else 0.0

    def update(self, mixing: Tensor, observations: Tensor, gamma: float) -> Tensor:
        """The next estimate of `mixing` (X, Z), from `observations` (N, X)."""
        fastest = fused_e_step if mixing.is_cpu else torch_e_step
        e_step = E_STEPS.get(self.e_step, fastest)
        sigma = self.sigma(mixing)
        # With A = QR: μ = (AᵀA)⁻¹Aᵀy = R⁻¹Qᵀy, and (AᵀA)⁻¹ = R⁻¹R⁻ᵀ. Eq. 24 omits a transpose.
        q, r = torch.linalg.qr(mixing)
        inverse = torch.linalg.solve_triangular(r, torch.eye(len(r)).to(r), upper=True)
        projection, factor = q @ inverse.T, (gamma**2 + sigma**2) ** 0.5 * inverse

        yz, zz = torch.zeros_like(mixing), torch.zeros_like(r)
        for _ in range(self.y_samples):
            y = observations
            if sigma:  # drawn in float32, which is several times faster
                y = y.add(torch.randn(y.shape, device=y.device), alpha=sigma)
            first, second = e_step(y @ projection, factor, self.z_samples)
            yz += y.T @ first / len(y)
            zz += second
        # Unchecked, so that a singular matrix becomes a non-finite estimate, which is reported.
        return torch.linalg.solve_ex(zz, yz, left=False).result
