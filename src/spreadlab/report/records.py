"""The kept runs, as the report sees them."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spreadlab.errors import InputError
from spreadlab.runs.presets import flatten
from spreadlab.runs.record import RECORD, file_beside, read_record
from spreadlab.training.history import HISTORY

SCALES = ("paper", "small", "demo")  # largest first


@dataclass(frozen=True)
class Record:
    """`settings` are flat. Runs may share a column only if their `protocol` is the same."""

    path: Path
    experiment: str
    scale: str
    seed: int
    metrics: dict[str, float]
    settings: dict[str, Any]
    overrides: dict[str, Any]
    protocol: str
    training_minutes: float

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(RECORD).removesuffix(".") or self.path.parent.name

    def curve(self, column: str) -> dict[int, float]:
        """A column of the history, by epoch."""
        path = file_beside(self.path, HISTORY)
        try:
            rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
            return {int(row["epoch"]): float(row[column]) for row in rows}
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged. Restore it.") from error


def read_results(folder: Path) -> list[Record]:
    """Every record one level below `folder`: kept by experiment, or in a folder for each run."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the one that holds the kept runs.")
    return sorted(map(read_run, folder.glob(f"*/*{RECORD}")), key=lambda record: record.name)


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
            flatten(content["settings"]),
            dict(content["overrides"]),
            _protocol(provenance),
            (trained + provenance.get("sampler_seconds", 0)) / 60,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole record ({error}). Restore it.") from error


def _protocol(provenance: dict[str, Any]) -> str:
    data, fid = provenance["data"], provenance.get("fid")
    parts = [f"Data: {data['name']}"]
    if "fingerprint" in data:
        counts = " / ".join(f"{count:,}" for count in data["counts"].values())
        extent = "" if data.get("complete", True) else "a subset of "
        parts[0] += f", {extent}{counts} images (fingerprint {data['fingerprint'][:8]})"
    if fid:
        origin = "the official" if fid["official_weights"] else "unofficial"
        rounded = " in bfloat16" if "bfloat16" in fid.get("pipeline", "") else ""
        parts.append(
            f"FID: {fid['samples']:,} samples against {fid['references']:,} {fid['split']} images, "
            f"with {origin} Inception weights ({fid['weights_sha256'][:8]}){rounded}"
        )
    if "likelihood_samples" in provenance:
        parts.append(f"Log-likelihood: {provenance['likelihood_samples']:,} samples an image")
    return ". ".join(parts) + "."
