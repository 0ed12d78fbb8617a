"""Everything that a stored run needs in order to open in this release.

When a setting is added, list it here with the value that does what earlier runs did. When a
checkpoint's layout changes, raise its format and convert the one before.
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from spreadlab.errors import InputError

RECORD_FORMAT = 1
CHECKPOINT_FORMAT = 2

# The first stages of format 1 were named without these, and keep their names.
TRAINING_SETTINGS = {
    "data.resize": "bilinear",
    "model.decoder": "paper",
    "model.upsampling": "transposed",
    "optimiser._target_": "torch.optim.Adam",
    "optimiser.betas": [0.9, 0.999],
    "optimiser.eps": 1e-8,
    "optimiser.weight_decay": 0,
    "schedule.cooldown_epochs": 0,
    "schedule.mirror": False,
    "trainer.gradient_clip_val": None,
    "trainer.gradient_clip_algorithm": None,
}
ADDED_SETTINGS = TRAINING_SETTINGS | {
    "averaging.power": None,
    "data.bad_times": [],
    "data.binary": True,
    "data.decimal": None,
    "data.rate": None,
    "data.skip_rows": None,
    "estimator._target_": "spreadlab.vimco.AlphaVIMCO",
    "estimator.centre_weights": False,
    "estimator.control_variate": "geometric",
    "fid.exact": True,
    "fid.prior": True,
    "likelihood.test": True,
    "model.fitted": None,
    "model.highpass": None,
    "model.remove": [],
    "sampler._target_": "spreadlab.delta_vae.PriorSampler",
    "schedule.alpha_epochs": None,
    "schedule.alpha_shape": "geometric",
    "schedule.alpha_start": None,
    "schedule.cooldown_shape": "linear",
}
# Runs from before these have no value to compare.
ADDED_MEASUREMENTS = (
    "dino.model",
    "dino.size",
    "inspection.samples",
    "likelihood.validation_images",
)
ADDED_FINGERPRINTS = ("file", "DINO weights")
RENAMED = {
    "spreadlab.data.binary.load_binary_array": "spreadlab.data.load_array",
    "spreadlab.ica.file_experiment.FileExperiment": (
        "spreadlab.recordings.experiment.FileExperiment"
    ),
}


def migrate_settings(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Add to a stored run's flat settings the keys of `current` that did not exist then."""
    added = ADDED_SETTINGS | {key: current.get(key) for key in ADDED_MEASUREMENTS}
    renamed = {
        k: RENAMED[stored[k]] for k in ("family", "data._target_") if stored.get(k) in RENAMED
    }
    return {key: value for key, value in added.items() if key in current} | stored | renamed


def migrate_data(section: dict[str, Any]) -> dict[str, Any]:
    """Complete a stored `data` section, so that it loads the images that the run trained on."""
    is_celeba = section.get("_target_") == "spreadlab.data.load_celeba"
    return ({"resize": ADDED_SETTINGS["data.resize"]} if is_celeba else {}) | section


def migrate_fingerprints(stored: dict[str, Any], current: dict[str, str]) -> dict[str, Any]:
    return {name: current.get(name) for name in ADDED_FINGERPRINTS} | stored


def without_added_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop from a first stage's settings each of `TRAINING_SETTINGS` that has its default."""
    kept = {
        section: {
            key: value
            for key, value in values.items()
            if (f"{section}.{key}", value) not in TRAINING_SETTINGS.items()
        }
        for section, values in settings.items()
        if isinstance(values, dict)
    }
    return {section: values for section, values in (settings | kept).items() if values != {}}


def migrate_checkpoint(checkpoint: Any, path: Path) -> dict[str, Any]:
    """Convert a checkpoint, or the content of a `sampler.pt`, to the current format."""
    require_known_format(checkpoint, CHECKPOINT_FORMAT, path)
    if checkpoint["format"] == 1 and "weights" in checkpoint:
        return _checkpoint_from_format_1(checkpoint)
    return checkpoint


def require_known_format(content: Any, newest: int, path: Path) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if found is None:
        raise InputError(f"{path} was not written by spreadlab. Restore the run's own file.")
    if found not in range(1, newest + 1):
        raise InputError(
            f"{path} has format {found}, and this release reads up to format {newest}. "
            "Upgrade spreadlab."
        )


def _checkpoint_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Convert format 1 to Lightning's layout, and its running totals to the current ones."""
    history, parent = old["history"], old["parent"]
    if parent:
        parent = parent | {"epochs": sum(row["step"] <= parent["steps"] for row in history)}
    states = [old["random_state"], *old.get("followers_random_states", [])]
    totals = old["epoch_totals"]
    if totals.shape == (2,):  # a δ-VAE's two terms, which now follow their sum
        totals = totals.new_tensor([totals.sum(), *totals])
    elif totals.shape == (1,) and old["optimisers"]:  # a belief net's bound, now its negative
        totals = -totals
    elif totals.shape == (1,):  # EM's, which is zero because each step ends an epoch
        totals = totals.sum()
    return {
        "format": CHECKPOINT_FORMAT,
        "pytorch-lightning_version": version("pytorch-lightning"),
        "state_dict": old["weights"],
        "optimizer_states": [{"state": state} for state in old["optimisers"].values()],
        "lr_schedulers": [],
        "ranks": [{"random_state": state, "epoch_totals": totals} for state in states],
        "parent": parent,
        "stopped_early": False,
        **{key: old[key] for key in ("model", "step", "history", "seconds", "precisions")},
    }
