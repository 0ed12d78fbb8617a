"""A stored run's images: those that its model draws, and those that it was trained on."""

import logging
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch
from omegaconf import DictConfig
from torch import Tensor
from tqdm import tqdm

from spreadlab.data import ImageSet
from spreadlab.errors import InputError
from spreadlab.files import read_mapping, user_path
from spreadlab.runs.building import build
from spreadlab.runs.config import compose
from spreadlab.runs.loading import Run, allow_imports, load
from spreadlab.runs.migrations import migrate_data
from spreadlab.runs.record import CONFIG, FINGERPRINTS, RECORD

log = logging.getLogger(__name__)

OWN_LOADER = re.compile(r"spreadlab\.data\.(binary\.)?load_\w+")


def is_run(folder: Path) -> bool:
    return (folder / RECORD).exists() or (folder / FINGERPRINTS).exists()


@cache
def usual_paths() -> DictConfig:
    """Return a configuration with the default `cache_dir`, `data.root` and `fid.weights`."""
    return compose(["experiment=mnist_gaussian"])


def load_generator(folder: Path, device: torch.device, trust_code: bool) -> Run:
    run = load(folder, trust_code=trust_code)
    if not run.finished:
        log.info("%s is unfinished, so this is its last checkpoint: %s.", folder, run.checkpoint)
    if not hasattr(run.model, "sample"):
        raise InputError(f"{folder} is a run of {run.record['experiment']}, which draws no images.")
    run.model.to(device)
    if run.sampler and run.sampler.learns_by_gradient:
        run.sampler.to(device)
    return run


def has_codes(run: Run) -> bool:
    return hasattr(run.model, "decode_batches")


def codes_of(run: Run, n: int, seed: int, prior: bool) -> Tensor:
    return (
        run.sampler.codes(n, seed) if run.sampler and not prior else run.model.prior_codes(n, seed)
    )


def drawn(run: Run, n: int, seed: int, prior: bool) -> Iterator[Tensor]:
    """Yield the images of `run.sample` in batches, with a progress bar."""
    if has_codes(run):
        batches = run.model.decode_batches(codes_of(run, n, seed, prior))
    else:
        batches = iter([run.sample(n, seed)])
    return counted(batches, n)


def counted(batches: Iterator[Tensor], total: int) -> Iterator[Tensor]:
    with tqdm(total=total, desc="Drawing", unit="image", disable=None) as progress:
        for batch in batches:
            yield batch
            progress.update(len(batch))


def data_of(folder: Path, moved_to: Path | None = None, trust_code: bool = False) -> ImageSet:
    """Load the data that a run was trained on. A user's own loader needs `trust_code`."""
    if not (folder / FINGERPRINTS).exists():
        raise InputError(f"{folder} is a saved copy, which does not name its data. Give a folder.")
    fingerprint = read_mapping(folder / FINGERPRINTS).get("data")
    config = read_mapping(folder / CONFIG)
    section = migrate_data(config.get("data", {}))
    target = str(section.get("_target_"))
    # A nested section or an interpolation could make Hydra run other code, so it needs trust.
    is_plain = not any(isinstance(v, dict | list) or "${" in str(v) for v in section.values())
    if trust_code and "_target_" in section:
        allow_imports(config)
    elif not (is_plain and OWN_LOADER.fullmatch(target)):
        raise InputError(
            f"{folder} was not trained on images that spreadlab reads. Give a folder, or let it "
            "call the run's own loader with --trust-code."
        )
    place = "path" if "path" in section else "root"
    if moved_to:
        section[place] = str(moved_to)
    elif place in section and not user_path(section[place]).exists():
        if place == "path":
            raise InputError(f"The run's data are not at {section[place]}. Give --data PATH.")
        section[place] = usual_paths().data.root
    if "cache_dir" in section:
        section["cache_dir"] = usual_paths().cache_dir
    data: ImageSet = build(section)
    if data.fingerprint != fingerprint:
        log.warning("The data have changed since %s was trained.", folder)
    return data
