"""A fitted separation of named channels: its files, and applying it to a recording."""

import csv
import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from spreadlab.errors import InputError
from spreadlab.files import atomic_write, digest, read_mapping, write_json, write_text
from spreadlab.ica import Matrix
from spreadlab.ica.estimator import GaussianSourcesWarning, OutlierWarning, SpreadICA
from spreadlab.ica.estimator.drift import MIN_RATE, USUAL_HIGHPASS, drift_in, high_pass, make_filter
from spreadlab.ica.estimator.outliers import good_rows
from spreadlab.ica.estimator.whitening import BLOCK, Rows, blocks_of, choose_rows, mean_of, moments
from spreadlab.recordings.channels import Choice, plain_unit
from spreadlab.recordings.formats import Column, RecordingFile, blocks, counted
from spreadlab.recordings.formats.numbers import format_rows
from spreadlab.recordings.formats.wav import write_wav
from spreadlab.recordings.recording import Recording

SEPARATION = "separation.json"
MATRICES = ("mean", "unmixing", "mixing")
WAV_PEAK = 0.9
DECIMALS = 7  # of sources, which have unit variance

MAX_RESCALING = 30  # of another recording's sources, against the fitted ones
# The least eigenvalue of the sources' correlations is 1 if they are independent. On a real EEG it
# is above 0.28 for a fit of another part, and below 0.19 with two channels swapped or one dead.
MIN_INDEPENDENCE = 0.22
FAINT = 0.1  # the variance below which a source's correlations do not count
MIN_DRIFT = 0.1  # a source's drift is ignored below this share of the rest of its variance
MAX_PATTERN_ERROR = 0.3  # by which a source's own slow part may miss its weights in the channels


@dataclass(frozen=True)
class Separation:
    """A fitted separation, in which sources = (samples − mean) @ unmixing.T and `mixing` maps back.

    `names`, `units` and `columns` describe the channels, in a file that had `width` columns.
    `outliers` are all the rows that were left out, found or marked. They and `gaussian_sources`
    count from 0. `highpass` is the fit's cut-off in Hz, or 0.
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
    highpass: float = 0.0

    @classmethod
    def fit(
        cls, recording: Recording, ica: SpreadICA, rate: float | None, marked: Rows
    ) -> "Separation":
        # The warnings' findings are stored below, and reported later with the file's line numbers.
        with warnings.catch_warnings():
            for category in (OutlierWarning, GaussianSourcesWarning, ConvergenceWarning):
                warnings.simplefilter("ignore", category)
            ica.fit(recording.samples, rate=rate, bad_rows=marked)
        return cls(
            **_describe_channels(recording),
            mean=ica.mean_,
            unmixing=ica.components_,
            mixing=ica.mixing_,
            outliers=np.union1d(ica.outliers_, marked).tolist(),
            gaussian_sources=ica.gaussian_sources_.tolist(),
            iterations=int(ica.n_iter_),
            converged=bool(ica.converged_),
            history=[dict(row) for row in ica.history_],
            highpass=ica.highpass_,
        )

    @classmethod
    def load(cls, folder: Path) -> "Separation":
        """Read the separation in a run's folder. That file's own path will do as well."""
        path = folder if folder.name == SEPARATION else folder / SEPARATION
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
        content = vars(self) | {key: getattr(self, key).tolist() for key in MATRICES}
        # A default is not stored, so that separations from before its key keep their digests.
        return {key: value for key, value in content.items() if key != "highpass" or value}

    def select(
        self, file: RecordingFile, columns: list[Choice] | None, exclude: list[Choice]
    ) -> Recording:
        """Select the channels of another file that match this separation's, in the same order."""
        if columns is not None:
            recording = Recording.from_file(file, columns, exclude)
            numbers = self._find_names(recording.channels)
            if all(numbers) and len(numbers) == len(recording.channels):
                recording = Recording.from_file(file, numbers)
        elif all(self.names) and any(column.name for column in file.columns):
            numbers = self._find_names(file.columns)
            if missing := [name for name, n in zip(self.names, numbers, strict=True) if not n]:
                raise InputError(
                    f"{file.path} lacks the {counted('channel', missing)} of model.fitted. If they "
                    "have other names there, list them all in data.columns, in the same order."
                )
            recording = Recording.from_file(file, numbers, exclude)
        else:
            recording = self._select_unnamed(file, exclude)

        if len(recording.channels) != len(self.names):
            raise InputError(
                f"model.fitted has {len(self.names)} channels, but {file.path} gives "
                f"{len(recording.channels)}. List the same channels in data.columns."
            )
        for channel, unit in zip(recording.channels, self.units, strict=True):
            if unit and channel.unit and plain_unit(unit) != plain_unit(channel.unit):
                raise InputError(
                    f"{file.path}, column {channel} is in {channel.unit}, but model.fitted has it "
                    f"in {unit}. Export both recordings in the same units."
                )
        return recording

    def _find_names(self, columns: Sequence[Column]) -> list[int]:
        """Return the number of each fitted channel's column, or 0. Repeated names match in turn."""
        free, numbers = {c.number: c.name for c in columns if c.name}, []
        for name in self.names:
            exact = [number for number in free if free[number] == name]
            alike = [number for number in free if free[number].casefold() == name.casefold()]
            numbers.append([*exact, *alike, 0][0])
            free.pop(numbers[-1], None)
        return numbers

    def _select_unnamed(self, file: RecordingFile, exclude: list[Choice]) -> Recording:
        """Take the file's signals if they are as many as were fitted, or else the same columns."""
        if len(file.columns) != self.width:
            return Recording.from_file(file, None, exclude)
        with suppress(InputError):
            recording = Recording.from_file(file, None, exclude)
            if len(recording.channels) == len(self.columns):
                return recording
        return Recording.from_file(file, self.columns, exclude)

    def applied_to(
        self, recording: Recording, rate: float | None, highpass: float | None, marked: Rows
    ) -> "Separation":
        """Return a copy with the means and bad rows of a recording that was not fitted.

        Raises `InputError` if the sources found in it are nothing like the fitted ones.
        """
        samples, advice = recording.samples, "leave out model.fitted and model.remove"
        rows = good_rows(samples, marked)
        is_flat = (np.diag(moments(samples, rows)[2]) == 0) & self.unmixing.any(axis=0)
        if flat := [recording.channels[index] for index in np.flatnonzero(is_flat)]:
            raise InputError(
                f"{recording.file.path} is flat in {counted('column', flat)}, which the fit needs "
                f"for every source. To fit this recording by itself, {advice}."
            )
        usual = self.highpass if highpass is None else highpass
        cutoffs = [usual if rate and usual < rate / 2 else 0.0]
        if highpass is None and not self.highpass and (rate or 0) >= MIN_RATE:
            cutoffs.append(USUAL_HIGHPASS)  # this recording may drift though the first did not
        for cutoff in cutoffs:
            values, kept = samples, rows
            if cutoff and rate:
                values, kept = high_pass(samples, rows, cutoff / rate)
            if not (difference := self._compare_sources(values, kept)):
                outliers = np.delete(np.arange(len(samples)), kept).tolist()
                mean = mean_of(samples, kept)
                return replace(self.of(recording), mean=mean, outliers=outliers, highpass=cutoff)
        raise InputError(
            f"The fit does not suit {recording.file.path}: {difference}. To fit this recording by "
            f"itself, {advice}."
        )

    def _compare_sources(self, values: Matrix, rows: Rows) -> str | None:
        """Say how the sources in `values` differ from uncorrelated ones of unit variance, if so."""
        _, scales, correlation = moments(values, rows)
        covariance = (self.unmixing * scales) @ correlation @ (self.unmixing * scales).T
        typical, largest = np.median(np.diag(covariance)), np.diag(covariance).max()
        if typical > MAX_RESCALING**2 or largest < MAX_RESCALING**-2:
            return (
                f"its sources are {np.sqrt(typical):.3g} times the size of the fitted ones, as "
                "they would be in other units"
            )
        covariance += FAINT * max(typical, min(largest, 1)) * np.eye(len(covariance))
        deviations = np.sqrt(np.diag(covariance))
        least = np.linalg.eigvalsh(covariance / np.outer(deviations, deviations))[0]
        by_chance = (1 - np.sqrt(len(covariance) / len(rows))) ** 2  # Marchenko and Pastur's edge
        if least < MIN_INDEPENDENCE * by_chance:
            return (
                "its sources are strongly correlated, as they would be if channels were swapped, "
                "dead, drifting, or had another gain or reference"
            )
        return None

    def good_rows(self, count: int) -> Rows:
        return np.delete(np.arange(count), self.outliers)

    def traces(
        self, samples: Matrix, indices: Sequence[int], rate: float | None, dtype: type = float
    ) -> tuple[Matrix, list[int]]:
        """Return these sources as they are shown and removed, (len(indices), N), and which drift.

        Rows that were left out are bridged. Drift that the fit did not see is taken off, unless it
        has the source's own pattern over the channels.
        """
        rows = self.good_rows(len(samples))
        traces: Matrix = np.zeros((len(indices), len(samples)), dtype)
        for start, block in zip(range(0, len(rows), BLOCK), blocks_of(samples, rows), strict=True):
            traces[:, rows[start : start + BLOCK]] = self.unmixing[indices] @ (block - self.mean).T
        if self.outliers:
            gaps = np.array(self.outliers)
            for trace in traces:
                trace[gaps] = np.interp(gaps, rows, trace[rows])
        if not (self.highpass and rate):
            return traces, []
        cutoff, some, drifting = self.highpass / rate, choose_rows(rows, BLOCK), []
        fast_part, centred = make_filter(len(samples), rows, cutoff), samples[some] - self.mean
        for index, trace in zip(indices, traces, strict=True):
            drift = drift_in(trace, fast_part(trace), cutoff)
            if drift.var() > MIN_DRIFT * (trace - drift).var():
                pattern, weights = drift[some] @ centred, self.mixing[:, index]
                error = np.linalg.norm(pattern / (pattern @ self.unmixing[index]) - weights)
                if error > MAX_PATTERN_ERROR * np.linalg.norm(weights):
                    trace -= drift - drift[rows].mean()
                    drifting.append(index)
        return traces, drifting

    def subtract(self, samples: Matrix, indices: Sequence[int], traces: Matrix) -> Matrix:
        """Subtract these sources' `traces`. Any residual stays, as do the rows left out."""
        cleaned = traces.T @ -self.mixing[:, indices].T
        cleaned[self.outliers] = 0
        cleaned += samples
        return cleaned

    def write_tables(self, folder: Path, labels: list[str], samples: Matrix) -> None:
        """Write `sources.csv`, `mixing.csv`, and `unmixing.csv` with channels' labels and means."""
        names = source_names(len(self.unmixing))
        with atomic_write(folder / "mixing.csv") as file:
            np.savetxt(file, self.mixing, "%.9g", ",", header=",".join(names), comments="")
        with atomic_write(folder / "sources.csv") as file:
            file.write(f"{','.join(names)}\n".encode())
            for block in blocks(*samples.shape):
                file.write(format_rows((samples[block] - self.mean) @ self.unmixing.T, DECIMALS))

        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["channel", "mean", *names])
        for label, row in zip(labels, np.c_[self.mean, self.unmixing.T], strict=True):
            is_formula = label.startswith(("=", "+", "-", "@"))  # to a spreadsheet
            writer.writerow([f"'{label}" if is_formula else label, *row.tolist()])
        write_text(folder / "unmixing.csv", text.getvalue())


def _describe_channels(recording: Recording) -> dict[str, Any]:
    return {
        "names": [channel.name for channel in recording.channels],
        "units": [channel.unit for channel in recording.channels],
        "columns": recording.columns,
        "width": len(recording.file.columns),
    }


def source_names(count: int) -> list[str]:
    return [f"source_{number}" for number in range(1, count + 1)]


def write_sounds(folder: Path, traces: Matrix, rate: int) -> None:
    """Write each source's trace as 16-bit sound, all with the same peak."""
    for name, trace in zip(source_names(len(traces)), traces, strict=True):
        write_wav(folder / f"{name}.wav", WAV_PEAK * trace / (np.abs(trace).max() or 1), rate)
