"""A run's record, `result.json`. It is written last, so it marks the run as finished."""

import json
import platform
import subprocess
from collections.abc import Mapping
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from spreadlab.errors import InputError
from spreadlab.files import read_mapping, require_entries, require_known_format

RECORD_FORMAT = 1
RUNS = Path("runs")
CONFIG = "config.yaml"
FINGERPRINTS = "fingerprints.json"
RECORD = "result.json"
SAMPLER = "sampler.pt"
ENTRIES = {
    "experiment": str,
    "scale": str,
    "seed": int,
    "metrics": dict,
    "provenance": dict,
    "provenance.data": dict,
    "checkpoint": str | None,
    "pictures": list,
    "settings": dict,
    "overrides": dict,
}
PACKAGES = (
    "spreadlab",
    "torch",
    "torchvision",
    "pytorch-lightning",
    "pytorch-fid",
    "hydra-core",
    "numpy",
    "scipy",
    "pillow",
    "numba",
    "scikit-learn",
    "python-picard",
)


def file_beside(record: Path, name: str) -> Path:
    """Return the path of a run's file `name`, from its record in a run directory or `results/`.

    >>> file_beside(Path("sbn_vimco-small-seed0.result.json"), "history.csv").name
    'sbn_vimco-small-seed0.history.csv'
    """
    return record.with_name(record.name.removesuffix(RECORD) + name)


def read_record(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"{path.parent} is not a finished run: it has no {RECORD}. "
            "If the run was interrupted, give its command again."
        )
    record = read_mapping(path)
    require_known_format(record, RECORD_FORMAT, path)
    require_entries(path, record, ENTRIES)
    return record


def code_provenance() -> dict[str, Any]:
    """Return the code's commit, whether it has uncommitted changes, and the packages' versions.

    An installed copy has a commit only if it came from a git URL, even if it lies inside some other
    repository.
    """
    in_checkout = bool(_git("ls-files", "--", __file__))
    return {
        "commit": _git("rev-parse", "HEAD") if in_checkout else _installed_commit(),
        "uncommitted_changes": in_checkout and bool(_git("status", "--short", ":/src", ":/conf")),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
    }


def _installed_commit() -> str | None:
    origin = json.loads(distribution("spreadlab").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def _git(*arguments: str) -> str | None:
    command = ["git", "-C", str(Path(__file__).parent), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested mappings into one with dotted keys.

    >>> flatten({"spread": {"sigma": 0.3}, "seed": 0})
    {'spread.sigma': 0.3, 'seed': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def read_config(folder: Path) -> dict[str, Any]:
    config = read_mapping(folder / CONFIG)
    require_entries(folder / CONFIG, config, {"seed": int})
    return config
