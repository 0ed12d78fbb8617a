"""A fitted separation of named channels: its files, and applying it to another recording."""

import csv
import io
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from spreadlab.errors import InputError
from spreadlab.files import atomic_write, digest, read_mapping, write_json, write_text
from spreadlab.ica import Matrix
from spreadlab.ica.estimator import GaussianSourcesWarning, OutlierWarning, SpreadICA
from spreadlab.recordings.channels import Choice
from spreadlab.recordings.formats import RecordingFile, counted
from spreadlab.recordings.formats.wav import write_wav
from spreadlab.recordings.recording import Recording

SEPARATION = "separation.json"
MATRICES = ("mean", "unmixing", "mixing")

WAV_PEAK = 0.9


@dataclass(frozen=True)
class Separation:
    """A fitted separation, in which sources = (samples − mean) @ unmixing.T and `mixing` maps back.

    `names`, `units` and `columns` describe the channels, in a file that had `width` columns.
    `outliers` and `gaussian_sources` count from 0, as in `SpreadICA`.
    """

    names: list[str]
    units: list[str]
    columns: list[int]
    width: int
    mean: Matrix
    unmixing: Matrix
    mixing: Matrix
    outliers: list[int]
    gaussian_sources: list[int]
    iterations: int
    converged: bool
    history: list[dict[str, Any]]

    @classmethod
    def fit(cls, recording: Recording, ica: SpreadICA) -> "Separation":
        # The warnings' findings are stored below, and reported later with the file's line numbers.
        with warnings.catch_warnings():
            for category in (OutlierWarning, GaussianSourcesWarning, ConvergenceWarning):
                warnings.simplefilter("ignore", category)
            ica.fit(recording.samples)
        return cls(
            **_describe_channels(recording),
            mean=ica.mean_,
            unmixing=ica.components_,
            mixing=ica.mixing_,
            outliers=ica.outliers_.tolist(),
            gaussian_sources=ica.gaussian_sources_.tolist(),
            iterations=int(ica.n_iter_),
            converged=bool(ica.converged_),
            history=[dict(row) for row in ica.history_],
        )

    @classmethod
    def load(cls, folder: Path) -> "Separation":
        path = folder / SEPARATION
        if not path.is_file():
            raise InputError(
                f"{folder} has no {SEPARATION}. Name a finished run of experiment=ica_file. If it "
                "is one, move it away and give its command again."
            )
        content = read_mapping(path)
        try:
            content |= {key: np.array(content[key], float) for key in MATRICES}
            found = cls(**content)
            channels, sources = len(found.names), len(found.unmixing)
            shapes = [getattr(found, key).shape for key in MATRICES]
            if shapes != [(channels,), (sources, channels), (channels, sources)]:
                raise ValueError("the matrices do not match the channels")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged. Delete its folder and run again.") from error
        return found

    def of(self, recording: Recording) -> "Separation":
        """Return a copy with the names and columns that the channels have in `recording`."""
        return replace(self, **_describe_channels(recording))

    def save(self, folder: Path) -> None:
        write_json(folder / SEPARATION, self._as_json())

    def digest(self) -> str:
        return digest(self._as_json())

    def _as_json(self) -> dict[str, Any]:
        return asdict(self) | {key: getattr(self, key).tolist() for key in MATRICES}

    def sources(self, samples: Matrix) -> Matrix:
        """Separate samples (N, channels) into sources (N, sources)."""
        return (samples - self.mean) @ self.unmixing.T

    def without(self, samples: Matrix, removed: list[int]) -> Matrix:
        """Subtract the sources with these indices from the samples. Any residual is kept."""
        sources = (samples - self.mean) @ self.unmixing[removed].T
        return samples - sources @ self.mixing[:, removed].T

    def select(
        self, file: RecordingFile, columns: list[Choice] | None, exclude: list[Choice]
    ) -> Recording:
        """Select the channels of another file that match this separation's, in the same order."""
        are_named = all(self.names) and len(set(self.names)) == len(self.names)
        names = [column.name for column in file.columns]
        if columns is None and are_named and any(names):
            known = {name.lower() for name in names}
            if missing := [name for name in self.names if name.lower() not in known]:
                raise InputError(
                    f"{file.path} lacks the {counted('channel', missing)} of model.fitted. If they "
                    "have other names there, list them all in data.columns, in the same order."
                )
            columns = list(self.names)
        elif columns is None and len(file.columns) == self.width:
            columns = list(self.columns)
        recording = Recording.from_file(file, columns, exclude)
        found = [channel.name for channel in recording.channels]
        if are_named and found != self.names and sorted(found) == sorted(self.names):
            recording = Recording.from_file(file, self.names)

        if len(recording.channels) != len(self.names):
            raise InputError(
                f"model.fitted has {len(self.names)} channels, but {file.path} gives "
                f"{len(recording.channels)}. List the same channels in data.columns."
            )
        for channel, unit in zip(recording.channels, self.units, strict=True):
            if unit and channel.unit and _plain_unit(unit) != _plain_unit(channel.unit):
                raise InputError(
                    f"{file.path}, column {channel} is in {channel.unit}, but model.fitted has it "
                    f"in {unit}. Export both recordings in the same units."
                )
        return recording


def _describe_channels(recording: Recording) -> dict[str, Any]:
    return {
        "names": [channel.name for channel in recording.channels],
        "units": [channel.unit for channel in recording.channels],
        "columns": recording.columns,
        "width": len(recording.file.columns),
    }


def _plain_unit(unit: str) -> str:
    return unit.replace("µ", "u").lower()


def source_names(count: int) -> list[str]:
    return [f"source_{number}" for number in range(1, count + 1)]


def write_tables(folder: Path, separation: Separation, labels: list[str], sources: Matrix) -> None:
    """Write `sources.csv`, `mixing.csv`, and `unmixing.csv` with the channels' labels and means."""
    names = source_names(sources.shape[1])
    for name, values in (("mixing.csv", separation.mixing), ("sources.csv", sources)):
        with atomic_write(folder / name) as file:
            np.savetxt(file, values, fmt="%.9g", delimiter=",", header=",".join(names), comments="")

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["channel", "mean", *names])
    for label, row in zip(labels, np.c_[separation.mean, separation.unmixing.T], strict=True):
        is_formula = label.startswith(("=", "+", "-", "@"))  # to a spreadsheet
        writer.writerow([f"'{label}" if is_formula else label, *row.tolist()])
    write_text(folder / "unmixing.csv", text.getvalue())


def write_sounds(folder: Path, sources: Matrix, rate: int, outliers: list[int]) -> None:
    """Write each source as 16-bit sound, with the same peak. A glitch does not set that peak."""
    for name, source in zip(source_names(sources.shape[1]), sources.T, strict=True):
        peak = np.abs(np.delete(source, outliers)).max() or 1
        write_wav(folder / f"{name}.wav", WAV_PEAK * np.clip(source / peak, -1, 1), rate)
