"""Checks of a configuration before any work. The classes that use a value check its lower bound."""

from __future__ import annotations

import difflib
import inspect
import json
import logging
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from spreadlab.errors import InputError, require_choice, require_count, require_positive
from spreadlab.files import user_path
from spreadlab.runs.building import build, locate
from spreadlab.runs.record import flatten

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from spreadlab.runs.experiment import Experiment
    from spreadlab.training.fit import Training

log = logging.getLogger(__name__)

# The limits catch a typing mistake, and are far above what anyone trains. See docs/limits.md.
# Keys are matched by their ending: `width` covers model.width and model.encoder_width. The longest
# match wins. For a list, the limit applies to each entry.
LIMITS = {
    64: ("devices",),
    100: ("blocks", "depth", "halvings"),
    1024: ("window", "integration_steps", "hidden_channels", "y_samples", "groups"),
    10_000: (
        "dino.size",
        "components",
        "sources",
        "channels",
        "dimensions",
        "rank",
        "group_size",
        "num_nodes",
    ),
    2**16: ("width", "latent_dim", "latents", "hidden", "batch_size", "probes", "draws"),
    10**5: ("inspection.samples",),
    10**6: ("epochs", "iterations", "samples", "repeats"),
    10**7: ("points",),
}
OTHER_LIMIT = 10**8
# Upper bounds, intervals and real numbers, which cost nothing however large they are.
UNLIMITED = (
    "seed",
    "images",
    "references",
    "max_per_split",
    "max_iter",
    "every_epochs",
    "model_epochs",
    "decay_steps",
    "decay_after",
    "gradient_clip_val",
    "norm",
    "rate",
    "columns",
    "exclude",
    "path",
    "root",
    "dir",
    "fitted",
)
MAX_WEIGHTS = 10**9  # in one part
WEIGHED_PARTS = ("model", "spread", "map", "sampler")
MAX_SEED = 2**32 - 1
KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list"}
# Names from Lightning and its templates, with the keys to suggest in their place.
FAMILIAR_KEYS = {
    "max_epochs": ("schedule.epochs", "iterations"),
    "min_epochs": ("schedule.epochs", "iterations"),
    "max_steps": ("schedule.epochs", "iterations"),
    "limit_train_batches": ("schedule.steps_per_epoch",),
    "limit_val_batches": ("schedule.validation_images", "schedule.curve_images"),
    "val_check_interval": ("schedule.steps_per_epoch",),
    "check_val_every_n_epoch": ("schedule.steps_per_epoch",),
    "lr": ("schedule.learning_rate",),
    "data_dir": ("data.root",),
    "default_root_dir": ("run_dir",),
    "output_dir": ("run_dir",),
}
FAMILIAR_FEATURES = {
    ("devices", "gpus", "num_nodes", "strategy"): "Several devices need trainer=ddp.",
    ("ckpt_path", "resume_from_checkpoint"): "To resume a run, give its command again.",
    ("optimizer",): "The optimiser is chosen with optimiser=adam, adamw or sgd.",
    ("accumulate_grad_batches",): "One batch is one step: set schedule.batch_size.",
    ("log_every_n_steps",): "Curves are logged once an epoch: see schedule.steps_per_epoch.",
    ("num_workers", "pin_memory"): "Batches are cut on the device, without loader processes.",
}


def validate(settings: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Refuse keys that nothing would read, and values of a different type from their default."""
    given, expected = flatten(settings), flatten(defaults)
    for key, value in given.items():
        if key not in expected and not _is_argument(key, given):
            raise unknown_key(key, expected)
        kind = KINDS.get(type(expected.get(key)))
        may_be_unlimited = value is None and kind == KINDS[int]
        if kind and KINDS.get(type(value)) != kind and not may_be_unlimited:
            raise InputError(f"{key} is {value!r}. Set it to {kind}.")
    for key in expected.keys() - given.keys():
        raise InputError(f"{key} has been removed, but the experiment needs it. Give it a value.")

    _validate_trainer(settings["trainer"])
    require_count("seed", given["seed"], at_least=0)
    if given["seed"] > MAX_SEED:
        raise InputError(f"seed is {given['seed']}. Set it to at most {MAX_SEED}.")
    require_positive("checkpoint.every_seconds", given["checkpoint.every_seconds"])
    require_count("checkpoint.every_epochs", given["checkpoint.every_epochs"])
    require_within_limits(settings, expected)
    # Its reader would say so too, but only after importing libraries for seconds.
    path, reader = given.get("data.path"), given.get("data._target_") or "spreadlab."
    if isinstance(path, str) and reader.startswith("spreadlab.") and not user_path(path).exists():
        raise InputError(f"There is no file or folder {path}. Check data.path.")


def _is_argument(key: str, settings: dict[str, object]) -> bool:
    """Whether `key`, added with a plus sign, is one that its section's class takes."""
    section, _, name = key.rpartition(".")
    target = settings.get(f"{section}._target_")
    if not target or name in FAMILIAR_KEYS:
        return False
    return name in inspect.signature(locate(str(target))).parameters


def _validate_trainer(trainer: dict[str, Any]) -> None:
    if trainer["gradient_clip_val"] is not None:
        require_positive("trainer.gradient_clip_val", trainer["gradient_clip_val"])
    if trainer["fast_dev_run"] not in (None, True, False):
        require_count("trainer.fast_dev_run", trainer["fast_dev_run"])
    for key, choices in {
        "gradient_clip_algorithm": ("norm", "value"),
        "profiler": ("simple", "advanced", "pytorch"),
        "detect_anomaly": ("true", "false"),
    }.items():
        if trainer[key] is not None:
            require_choice(f"trainer.{key}", str(trainer[key]).lower(), choices)


def require_within_limits(settings: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    """Refuse a size past its limit. The sections of classes that are not spreadlab's are exempt.

    Arguments:
        settings: A resolved configuration.
        defaults: The experiment's flattened defaults. A key whose default is a float has no limit.
    """
    flat = flatten(settings)
    for key, value in flat.items():
        owner = str(flat.get(f"{key.rpartition('.')[0]}._target_", "spreadlab."))
        limit = limit_of(key)
        if limit and owner.startswith("spreadlab.") and not isinstance(defaults.get(key), float):
            for size in value if isinstance(value, list) else [value]:
                if isinstance(size, int) and size > limit:
                    verb = "has" if isinstance(value, list) else "is"
                    raise InputError(f"{key} {verb} {size}. Set it to at most {limit}.")
    latent_dim = flat.get("model.latent_dim")
    for name in WEIGHED_PARTS:
        # The experiment's own sizes are within the limit, and counting them takes a second.
        grown = (k for k, v in flat.items() if v != defaults.get(k) and isinstance(v, int | list))
        is_resized = any(key.startswith((f"{name}.", "model.", "image_shape")) for key in grown)
        if is_resized and str(flat.get(f"{name}._target_")).startswith("spreadlab."):
            weights = _count_weights(json.dumps([settings[name], latent_dim], default=str))
            if weights > MAX_WEIGHTS:
                raise InputError(
                    f"The {name} would have {weights:,} weights, and the limit is "
                    f"{MAX_WEIGHTS:,}. Lower its sizes, which --cfg job lists."
                )


def limit_of(key: str) -> int | None:
    """Return the limit for a dotted key, or None if it has none.

    >>> limit_of("model.encoder_width"), limit_of("em.y_samples"), limit_of("schedule.decay_steps")
    (65536, 1024, None)
    """
    limits = {end: limit for limit, ends in LIMITS.items() for end in ends}
    known = limits | dict.fromkeys(UNLIMITED)
    matches = [end for end in known if f".{key}".endswith((f".{end}", f"_{end}"))]
    return known[max(matches, key=len)] if matches else OTHER_LIMIT


@cache
def _count_weights(description: str) -> int:
    """Count a part's weights by building it on the meta device, where tensors take no memory."""
    import torch  # --help need not wait for this

    section, latent_dim = json.loads(description)
    try:
        with torch.device("meta"):
            part = build(section, **{"latent_dim": latent_dim} if latent_dim else {})
        return sum(tensor.numel() for tensor in (*part.parameters(), *part.buffers()))
    # Either the part needs real tensors, or a setting is wrong and the real build will say so.
    except Exception:
        return 0


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    known, name = list(known), key.rpartition(".")[2]
    same_ending = [other for other in known if f".{other}".endswith(f".{name}")]
    nearest = (
        [other for other in FAMILIAR_KEYS.get(name, ()) if other in known]
        or difflib.get_close_matches(key, same_ending, 1, 0)
        # Compare only the last names, or a shared section would make any two keys look alike.
        or [k for k in known if difflib.get_close_matches(name, k.split(".")[-1:], 1, 0.75)]
        or difflib.get_close_matches(key, known, 1, 0.85)
    )
    hints = [hint for names, hint in FAMILIAR_FEATURES.items() if name in names]
    hints += [f"Did you mean {nearest[0]}?"] if nearest else []
    advice = [f"There is no setting {key}.", *hints[:1], "Add --cfg job to list the settings."]
    return InputError(" ".join(advice))


def require_two_a_rank(batch_size: int, world_size: int) -> None:
    if batch_size < 2 * world_size:
        raise InputError(
            f"A batch of {batch_size} gives some of the {world_size} ranks fewer than two "
            "images. Raise schedule.batch_size, or use fewer devices."
        )


def build_callbacks(cfg: DictConfig, training: Training) -> list[Callback]:
    """Build the run's callbacks, and check the curves that early stopping is to monitor."""
    from pytorch_lightning.callbacks import EarlyStopping

    callbacks = {name: build(section) for name, section in cfg.get("callbacks", {}).items()}
    for name, callback in callbacks.items():
        if isinstance(callback, EarlyStopping) and (known := _curves(training, callbacks.values())):
            require_choice(f"callbacks.{name}.monitor", callback.monitor, known)
    return list(callbacks.values())


def check_optimized_metric(
    cfg: DictConfig, experiment: Experiment, training: Training | None
) -> None:
    name, scores = cfg.optimized_metric, experiment.scores()
    if name is None or not training:
        return
    if curves := _curves(training, training.callbacks):
        require_choice("optimized_metric", name, dict.fromkeys([*curves, *scores]))
    if scores.get(name) == "test":
        log.warning(
            "Warning: %s is measured on the test split, so the value of the winning run will be "
            "too good. Optimise validation_loss, or for a δ-VAE set fid.split=validation.",
            name,
        )


def _curves(training: Training, callbacks: Iterable[Callback]) -> list[str]:
    """List the metrics that training will log, or none if a user's callback makes that unknown."""
    from pytorch_lightning.callbacks import EarlyStopping

    sources: list[Any] = [training.module]
    sources += [callback for callback in callbacks if not isinstance(callback, EarlyStopping)]
    if not all(hasattr(source, "curves") for source in sources):
        return []
    return [name for source in sources for name in source.curves]
