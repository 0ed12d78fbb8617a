"""Finding the finished runs in a folder, and reading their records."""

import csv
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from spreadlab.errors import InputError
from spreadlab.files import read_mapping, user_path
from spreadlab.runs.record import CONFIG, FINGERPRINTS, RECORD, file_beside, flatten, read_record
from spreadlab.training.history import HISTORY

log = logging.getLogger(__name__)

MAX_DEPTH = 3  # levels of folders in which run directories are looked for
UNREADABLE = "It is damaged, from a newer release, or another program's"
LEADING = ["run", "experiment", "scale", "seed"]  # the first columns of `read_records`

# The part of a run's protocol that each metric depends on, besides the data.
MEASURED_BY = {
    **dict.fromkeys(("fid", "kid", "precision", "recall"), "FID"),
    **dict.fromkeys(("loss", "spread_bound", "reconstruction_mse"), "Held out"),
    "dino": "DINO",
    **dict.fromkeys(("log_likelihood", "validation_log_likelihood"), "Log-likelihood"),
}


@dataclass(frozen=True, eq=False)
class Record:
    """A finished run. `settings` are flat; `data` and `protocols` describe how it was scored."""

    path: Path
    experiment: str
    scale: str
    seed: int
    metrics: dict[str, float]
    tables: dict[str, list[dict[str, Any]]]
    settings: dict[str, Any]
    overrides: dict[str, Any]
    data: str
    data_name: str
    is_subset: bool
    is_generated: bool  # its data follow from its settings, and have no fingerprint
    protocols: dict[str, str]
    train_images: int | None
    training_minutes: float  # with the first stage and the sampler
    step_seconds: float
    wall_seconds: dict[str, float]
    gpu: str | None
    hardware: str

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(RECORD).removesuffix(".") or self.path.parent.name

    def score(self, metric: str) -> float | None:
        """Return a metric, or for `final_NAME` the end of the curve NAME. None if there is none."""
        if metric in self.metrics or not metric.startswith("final_"):
            return self.metrics.get(metric)
        return next(reversed(self.curve(metric.removeprefix("final_")).values()), None)

    def protocol_of(self, metric: str) -> str:
        """Describe how `metric` was scored. Runs compare only if this and their data agree."""
        kind = MEASURED_BY.get(metric.removesuffix("_prior").removesuffix("_floor"))
        return f"{kind}: {self.protocols[kind]}." if kind in self.protocols else ""

    def has_overrides(self, wanted: Mapping[str, Any] | None) -> bool:
        """Check that the run has exactly these overrides. It omits any that equals a default."""
        if wanted is None or self.overrides.keys() - wanted.keys():
            return False
        return all(self.overrides.get(k, self.settings.get(k)) == v for k, v in wanted.items())

    @cached_property
    def choices(self) -> dict[str, Any]:
        """The file chosen from each config group. Only a run directory still knows them all."""
        config = file_beside(self.path, CONFIG)
        return read_mapping(config).get("choices", {}) if config.exists() else {}

    @cached_property
    def history(self) -> list[dict[str, str]]:
        path = file_beside(self.path, HISTORY)
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
        return list(csv.DictReader(text.splitlines()))

    def curve(self, column: str, against: str = "epoch", after_epoch: int = 0) -> dict[int, float]:
        """Return a column of the history, for the epochs in which it was measured."""
        try:
            return {
                int(row[against]): float(row[column])
                for row in self.history
                if row.get(column, "") != "" and int(row["epoch"]) > after_epoch
            }
        except (KeyError, TypeError, ValueError) as error:
            path = file_beside(self.path, HISTORY)
            raise InputError(f"{path} is damaged. Restore it.") from error


def read_records(folder: str | Path) -> pd.DataFrame:
    """Read the finished runs in a folder into a DataFrame, one row a run.

    Arguments:
        folder: Run directories, as in `runs/`, or kept records, as in `results/`.

    Returns:
        A frame with these columns, which hold NaN where a run has no such value:

        - `run`, `experiment`, `scale` and `seed`;
        - each metric, such as `fid`, and `training_minutes`. A metric that shares its name with a
          setting is called `metrics.NAME`;
        - each config group, such as `spread`, with the name of the chosen file. A kept record
          names only the groups that its command changed;
        - each setting, such as `spread.sigma`. A list becomes a tuple, which can be grouped by;
        - `dataset` and `protocol`, which say what the run was scored on, and how;
        - `path`, of the record.

    Example:
        >>> runs = read_records("results").query("experiment == 'sbn_alpha_vimco'")
        >>> keys = ["scale", "dataset", "protocol", "model.latents", "model.groups", "model.alpha"]
        >>> list(runs.groupby(keys)["log_likelihood"].agg(["mean", "sem", "count"]))
        ['mean', 'sem', 'count']
    """
    unreadable: list[Path] = []
    records = read_results(user_path(folder), unreadable)
    for path in unreadable:
        log.warning("Skipping %s. %s.", path, UNREADABLE)
    if not records:
        return pd.DataFrame(columns=LEADING)
    settings = pd.DataFrame(map(_settings_of, records))
    metrics = pd.DataFrame(r.metrics | {"training_minutes": r.training_minutes} for r in records)
    metrics = metrics.rename(columns=lambda name: f"metrics.{name}" if name in settings else name)
    others = settings[sorted(settings.columns.difference(LEADING))]
    origins = pd.DataFrame(map(_origin_of, records))
    return pd.concat([settings[LEADING], metrics, others, origins], axis=1)


def run_directories(folder: Path) -> list[Path]:
    """Find the runs below `folder`, finished or not. Shared first stages are not runs."""
    return sorted(
        mark.parent
        for depth in range(1, MAX_DEPTH + 1)
        for mark in folder.glob(depth * "*/" + FINGERPRINTS)
        if (config := mark.with_name(CONFIG)).exists()
        and (mark.with_name(RECORD).exists() or "experiment" in read_mapping(config))
    )


def read_results(folder: Path, unreadable: list[Path] | None = None) -> list[Record]:
    """Read the records kept in `folder` or one level below, and those of its run directories.

    A file that cannot be read is added to `unreadable`. Without that list, it is an error.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the one that holds the runs.")
    if (folder / RECORD).exists() and (folder / FINGERPRINTS).exists():
        raise InputError(f"{folder} is one run. Give the folder that holds it.")
    kept = [*folder.glob(f"*{RECORD}"), *folder.glob(f"*/*{RECORD}")]
    records = []
    for path in sorted({*kept, *(run / RECORD for run in run_directories(folder))}):
        # macOS leaves a "._" file beside each one that it copies to another file system.
        if path.exists() and not path.name.startswith("._"):
            try:
                records.append(read_run(path))
            except InputError:
                if unreadable is None:
                    raise
                unreadable.append(path)
    return sorted(records, key=lambda record: record.name)


def read_run(path: Path) -> Record:
    content = read_record(path)
    try:
        provenance, seconds = content["provenance"], content["provenance"]["wall_seconds"]
        metrics = {name: float(value) for name, value in content["metrics"].items()}
        if not all(map(math.isfinite, metrics.values())):
            raise ValueError("a metric is not finite")
        trained = seconds["first_stage"] + seconds["training"]
        return Record(
            path,
            str(content["experiment"]),
            str(content["scale"]),
            int(content["seed"]),
            metrics,
            content.get("tables", {}),
            flatten(content["settings"]),
            dict(content["overrides"]),
            _describe_data(data := provenance["data"]),
            str(data["name"]),
            not data.get("complete", True),
            "fingerprint" not in data,
            _describe_protocols(provenance),
            data.get("counts", {}).get("train"),
            (trained + provenance.get("sampler_seconds", 0)) / 60,
            seconds["training"] / max(1, provenance["steps"]),
            seconds,
            provenance["hardware"]["gpu"],
            _describe_hardware(provenance),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole record ({error}). Restore it.") from error


def _settings_of(run: Record) -> dict[str, object]:
    leading = dict(zip(LEADING, (run.name, run.experiment, run.scale, run.seed), strict=True))
    settings = run.choices | run.overrides | run.settings | leading
    return {key: _hashable(value) for key, value in settings.items()}


def _origin_of(run: Record) -> dict[str, str]:
    protocol = " ".join(f"{kind}: {text}." for kind, text in run.protocols.items())
    return {"dataset": run.data, "protocol": protocol, "path": str(run.path)}


def _hashable(value: object) -> object:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _describe_hardware(provenance: dict[str, Any]) -> str:
    hardware = provenance["hardware"]
    threads = "one thread" if hardware["threads"] == 1 else f"{hardware['threads']} threads"
    device = hardware["gpu"] or f"{threads} of an {hardware['cpu']} CPU"
    return f"{device} in {provenance['precision']}"


def _describe_data(data: dict[str, Any]) -> str:
    if "fingerprint" not in data:
        return str(data["name"])
    counts = data["counts"]
    if "train" in counts:
        size = " / ".join(f"{count:,}" for count in counts.values()) + " images"
    else:
        size = " and ".join(f"{count:,} {unit}" for unit, count in counts.items())
    extent = "" if data.get("complete", True) else "a subset of "
    return f"{data['name']}, {extent}{size} (fingerprint {data['fingerprint'][:8]})"


def _describe_protocols(provenance: dict[str, Any]) -> dict[str, str]:
    protocols = {}
    if split := provenance["data"].get("held_out_split"):
        protocols["Held out"] = f"{split} images"
    if fid := provenance.get("fid"):
        origin = "the official" if fid["official_weights"] else "unofficial"
        rounded = " in bfloat16" if "bfloat16" in fid.get("pipeline", "") else ""
        protocols["FID"] = (
            f"{fid['samples']:,} samples against {fid['references']:,} {fid['split']} images, "
            f"with {origin} Inception weights ({fid['weights_sha256'][:8]}){rounded}"
        )
    if dino := provenance.get("dino"):
        protocols["DINO"] = (
            f"{dino['samples']:,} samples against {dino['references']:,} {split} images, "
            f"with {dino['model']} at size {dino['size']} ({dino['weights_sha256'][:8]})"
        )
    if samples := provenance.get("likelihood_samples"):
        protocols["Log-likelihood"] = f"{samples:,} samples an image"
    return protocols
