"""What a stored run's settings need in order to be compared with this release's.

When a setting is added, list it here with the value that does what earlier runs did.
"""

from typing import Any

# The first stages of format 1 were named without these, and keep their names.
TRAINING_SETTINGS: dict[str, Any] = {
    "data.group_duplicates": None,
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
ADDED_SETTINGS: dict[str, Any] = TRAINING_SETTINGS | {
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
    "image_shape": None,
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
    "data.group_duplicates",  # the data's fingerprint shows whether it changed the splits
    "dino.model",
    "dino.size",
    "inspection.samples",
    "likelihood.validation_images",
)
ADDED_FINGERPRINTS = ("file", "DINO weights", "source of ")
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
    stored = str(section.get("_target_"))
    target = RENAMED.get(stored, stored)
    earlier: dict[str, dict[str, Any]] = {
        "spreadlab.data.load_array": {"binary": target != stored, "group_duplicates": False},
        "spreadlab.data.load_celeba": {"resize": ADDED_SETTINGS["data.resize"]},
    }
    return earlier[target] | section | {"_target_": target} if target in earlier else section


def migrate_fingerprints(stored: dict[str, Any], current: dict[str, str]) -> dict[str, Any]:
    """Take the fingerprints that did not exist when a run was stored to be unchanged."""
    return {k: v for k, v in current.items() if k.startswith(ADDED_FINGERPRINTS)} | stored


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
