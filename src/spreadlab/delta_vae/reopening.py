"""A finished run's whole δ-VAE. Its encoder reads images through the spread, so it needs that."""

from pathlib import Path

from spreadlab.delta_vae.model import DeltaVAE, Objective
from spreadlab.runs.loading import Run, load_weights, rebuild
from spreadlab.spread import InjectiveMap, Noise


def reopen_vae(run: Run, folder: Path) -> DeltaVAE:
    settings = run.record["settings"]
    noise: Noise = rebuild(settings, "spread", Noise)
    map: InjectiveMap = rebuild(settings, "map", InjectiveMap)
    objective: Objective = rebuild(settings, "objective", Objective)
    weights = load_weights(folder, run.record["checkpoint"])["weights"]
    for prefix, part in {"vae.noise.": noise, "vae.map.": map}.items():
        own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        part.load_state_dict(own)
    return DeltaVAE(run.model, noise, map, objective).eval()
