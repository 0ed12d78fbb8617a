"""`experiment=ica_file`: separate a user's recording with `SpreadICA`, and clean it."""

import hashlib
import json
import logging
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig, ListConfig
from sklearn.base import clone

from spreadlab.errors import (
    InputError,
    require_count,
    require_non_negative,
    require_positive,
)
from spreadlab.files import digest, user_path
from spreadlab.ica import Matrix
from spreadlab.ica.estimator import SpreadICA
from spreadlab.ica.estimator.outliers import find_faults, good_rows
from spreadlab.ica.estimator.whitening import Rows, choose_rows, fit_whitening
from spreadlab.recordings.formats import Column, columns_of, counted
from spreadlab.recordings.formats.wav import WavFiles
from spreadlab.recordings.recording import Recording, digest_files, find_parts, open_recording
from spreadlab.recordings.separation import (
    SEPARATION,
    Separation,
    source_names,
    write_sounds,
)
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.record import CONFIG, RECORD, RUNS, read_record

if TYPE_CHECKING:
    from spreadlab.recordings.picture import SourceSummary
    from spreadlab.training.devices import Hardware

log = logging.getLogger(__name__)

OUTPUT = re.compile(
    rf"cleaned(\.\w+)?|(sources|mixing|unmixing|history)\.csv|source_\d+\.wav|{SEPARATION}", re.I
)
UNSAVED = "unsaved"  # in place of a key, for a run that numbered its sources but did not save them
MAX_PEAK_GROWTH, MAX_DEVIATION_GROWTH = 2.0, 1.5  # of a channel, by removing sources
NOTABLE_FAULTS = 0.05  # the share of the rows at which a faulty channel is named


class FileExperiment(Experiment):
    def __init__(self, cfg: DictConfig, hardware: "Hardware"):
        super().__init__(cfg, hardware)
        data, model = cfg.data, cfg.model
        _check_settings(data, model)
        path = list(map(str, data.path)) if isinstance(data.path, ListConfig) else str(data.path)
        self.parts = find_parts(path)
        run_dir = user_path(cfg.run_dir).resolve() if cfg.run_dir else None
        if run_dir:
            _protect_files(run_dir, self.parts)
        self.fitted = _load_fitted(model) if model.fitted is not None else None

        # The names, the line numbers and a cleaned copy depend on more than the samples.
        self.file_digest = digest_files(self.parts)
        file = open_recording(path, data.decimal, data.skip_rows)
        if self.fitted:
            self.recording = self.fitted.select(file, data.columns, data.exclude)
        else:
            self.recording = Recording.from_file(file, data.columns, data.exclude)
        self.rate = data.rate or self.recording.rate
        self.sound_rate = file.rate if isinstance(file, WavFiles) else None
        _check_rate(data, model, self.rate)
        self.marked = _marked_rows(self.recording, data.bad_times, self.rate)
        samples = self.recording.samples
        content = hashlib.sha256(samples.data)
        content.update(f"{samples.shape} {self.sound_rate}".encode())
        self.data_digest = content.hexdigest()[:16]

        options = {key: model[key] for key in ("sigma", "tol", "max_iter", "highpass")}
        self.estimator = SpreadICA(model.components, cfg.seed, **options)
        self.key = digest(
            [self.data_digest, self.estimator.get_params(), self.rate, self.marked.tolist()]
        )
        self.neighbours = (
            [run_dir.parent, RUNS] if run_dir and run_dir.parent != RUNS.resolve() else [RUNS]
        )
        self.removed = sorted({number - 1 for number in model.remove})
        self.notices = list(self.recording.notices)
        if not (run_dir and (run_dir / RECORD).exists()):
            self._check_result()

    def _check_result(self) -> None:
        """Refuse now, while there is no run directory to stand in the way of a changed command."""
        samples, components = self.recording.samples, self.cfg.model.components
        if not self.fitted and (components or len(self.marked)):
            fit_whitening(samples, good_rows(samples, self.marked), components)
        self._check_numbers(components or samples.shape[1])
        if self.fitted or self.removed:
            self._check_numbers(len(self.separation.unmixing))
        if self.removed:
            self._check_growth()

    def _check_numbers(self, count: int) -> None:
        if self.removed and self.removed[-1] >= count:
            raise InputError(
                f"model.remove has {self.removed[-1] + 1}, but there are no more than {count} "
                "sources."
            )

    def _check_growth(self) -> None:
        """Refuse a removal that makes a channel much larger, whatever the reason."""
        recording, (traces, _) = self.recording, self.removed_traces
        rows = self.separation.good_rows(len(recording.samples))
        rows_or_all = rows if len(rows) < len(recording.samples) else slice(None)
        traces, weights = traces[:, rows_or_all], self.separation.mixing[:, self.removed]
        for index, column in enumerate(columns_of(recording.samples)):
            before = column[rows_or_all] - self.separation.mean[index]
            after = np.abs(before - weights[index] @ traces)
            peak, channel = np.abs(before).max(), recording.channels[index]
            if after @ after > MAX_DEVIATION_GROWTH**2 * (before @ before):
                raise InputError(
                    f"Removing {self._name_sources(self.removed)} would make column {channel} "
                    f"{np.sqrt(after @ after / (before @ before)):.1f} times as large, so nothing "
                    "was written. The separation does not hold for these sources: remove others."
                )
            if after.max() > MAX_PEAK_GROWTH * peak:
                self._refuse_spike(channel, after.max() / peak, rows[after.argmax()])

    def _refuse_spike(self, channel: Column, growth: float, row: int) -> None:
        rate, file = self.rate or 1, self.recording.file
        margin = max(rate / 2, 10)
        around = [round(max(row - margin, 0) / rate, 3), round((row + margin) / rate, 3)]
        times = [*map(list, self.cfg.data.bad_times), around]
        settings = "data.rate=1 " * (not self.rate) + _setting("data.bad_times", times)
        raise InputError(
            f"Removing {self._name_sources(self.removed)} would give column {channel} a peak "
            f"{growth:.1f} times its own, at {file.name_rows(self.recording.rows[[row]])}, so "
            f"nothing was written. If the recording is faulty there, add {settings} and check the "
            "sources' numbers in the new picture."
        )

    @cached_property
    def separation(self) -> Separation:
        """The separation of `model.fitted`, or of an earlier run that the user saw, or a new one.

        A second fit can number the sources differently on another machine, or with other threads or
        libraries. Runs with the same samples and settings therefore share one.
        """
        recording, highpass = self.recording, self.cfg.model.highpass
        if self.fitted:
            return self.fitted.applied_to(recording, self.rate, highpass, self.marked)
        runs = dict(_earlier_runs(self.neighbours, self.data_digest))
        if earlier := runs.get(self.key):
            log.info("Using the separation in %s.", earlier)
            return Separation.load(earlier).of(recording)
        if self.removed:
            if earlier := runs.get(self._key_before_filters()):
                log.info("Using the separation in %s.", earlier)
                return Separation.load(earlier).applied_to(
                    recording, self.rate, highpass, self.marked
                )
            if unsaved := runs.get(UNSAVED):
                raise InputError(
                    f"{unsaved} has no {SEPARATION}, and a new fit may number the sources "
                    "differently. Delete that folder, give the command without model.remove, and "
                    "choose from the new picture."
                )
            self.notices.append(
                "No earlier run of this recording with these settings was found, so the sources "
                "were numbered afresh. Check in sources.png that the right ones were removed."
            )
        estimator = clone(self.estimator).set_params(verbose=True)
        return Separation.fit(recording, estimator, self.rate, self.marked)

    def _key_before_filters(self) -> str:
        """Return the key that release 0.1 gave to a fit with these settings, if it had them."""
        options = self.estimator.get_params()
        is_new = options.pop("highpass") or self.cfg.data.bad_times
        return self.key if is_new else digest([self.data_digest, options])

    @cached_property
    def removed_traces(self) -> tuple[Matrix, list[int]]:
        return self.separation.traces(self.recording.samples, self.removed, self.rate)

    def fingerprints(self) -> dict[str, str]:
        fitted = {"fitted run": self.fitted.digest()} if self.fitted else {}
        return {"data": self.data_digest, "file": self.file_digest} | fitted

    def evaluate(self, folder: Path) -> Outcome:
        from spreadlab.recordings.picture import save_sources, summarise  # it imports Matplotlib

        recording, samples, separation = self.recording, self.recording.samples, self.separation
        found = np.setdiff1d(np.array(separation.outliers, np.intp), self.marked)
        notices = [*self.notices, *self._describe_rows(found), *self._describe_fit()]
        separation.save(folder)
        if self.removed:
            notices += self._write_cleaned(folder)
        else:
            notices.append(
                "sources.png shows the sources. To clean the recording, give the command again "
                "with the numbers of those to remove, such as 'model.remove=[1]'."
            )
        labels = [channel.name or str(channel.number) for channel in recording.channels]
        separation.write_tables(folder, labels, samples)

        everything = list(range(len(separation.unmixing)))
        traces, _ = separation.traces(samples, everything, self.rate, np.float32)
        if self.sound_rate:
            write_sounds(folder, traces, self.sound_rate)
        summaries = summarise(samples, traces, separation, self.removed)
        # This shows private data, so it is not among the outcome's pictures, which may be uploaded
        # and kept.
        for picture in save_sources(folder, summaries, recording.channels, self.rate):
            log.info("Picture: %s", picture)

        data = {
            "name": "file",
            "counts": {"samples": len(samples), "channels": samples.shape[1]},
            "columns": recording.columns,
            "fingerprint": self.data_digest,
        }
        provenance = {
            "precision": "float64",
            "data": data,
            "separation": None if self.fitted else self.key,
        }
        outliers = recording.file.row_numbers(recording.rows[found]).tolist()
        tables: dict[str, list[dict[str, float]]] = {
            "outliers": [{recording.file.row_word: number} for number in outliers],
            "gaussian_sources": [{"source": index + 1} for index in separation.gaussian_sources],
        }
        metrics = _measure(samples, separation, summaries)
        return Outcome(metrics, [], provenance, separation.history, tables, notices=notices)

    def _describe_rows(self, found: Rows) -> Iterator[str]:
        recording = self.recording
        left_out_of = "the picture" if self.fitted else "the fit and the picture"
        for rows, reason in [
            (self.marked, "marked bad"),
            (found, "a glitch, a placeholder, a dropout or a transient"),
        ]:
            if len(rows):
                yield (
                    f"Left {recording.file.name_rows(recording.rows[rows])} out of {left_out_of}, "
                    f"as {reason}. Cleaning changes nothing there."
                )
        if len(found) > NOTABLE_FAULTS * len(recording.samples):
            shares = [find_faults(column).mean() for column in columns_of(recording.samples)]
            excess = np.subtract(shares, np.min(shares))
            faulty = [recording.channels[i] for i in np.flatnonzero(excess > NOTABLE_FAULTS)]
            if faulty and not self.fitted and len(faulty) <= len(shares) - 2:
                excluded = [*self.cfg.data.exclude, *(channel.number for channel in faulty)]
                yield (
                    f"Up to {max(shares):.0%} of the samples are stuck or placeholders in "
                    f"{counted('column', faulty)}. To clean the other channels there too, set "
                    f"{_setting('data.exclude', excluded)}."
                )

    def _describe_fit(self) -> Iterator[str]:
        separation, model = self.separation, self.cfg.model
        if separation.highpass and model.highpass is None and not self.fitted:
            yield (
                f"The recording has strong drift or slow waves below {separation.highpass:g} Hz, "
                "so the fit was made above that. To fit them too, set 'model.highpass=0'."
            )
        if separation.gaussian_sources:
            yield (
                f"{self._name_sources(separation.gaussian_sources).capitalize()} are too near "
                "Gaussian to be told apart: each may be any mixture of them. The other sources are "
                "not affected."
            )
        if not separation.converged:
            advice = " It stalled, so look in sources.png for a faulty stretch or channel."
            if separation.iterations >= model.max_iter:
                advice = f" Set {_setting('model.max_iter', max(2000, 5 * model.max_iter))}."
            yield (
                f"The fit did not converge in {separation.iterations} iterations."
                f"{'' if self.fitted else advice}"
            )

    def _write_cleaned(self, folder: Path) -> list[str]:
        name = f"cleaned{self.parts[0].suffix}" if len(self.parts) == 1 else "cleaned/"
        traces, drifting = self.removed_traces
        cleaned = self.separation.subtract(self.recording.samples, self.removed, traces)
        notices = self.recording.write(folder / name, cleaned)
        log.info("Cleaned: %s", folder / name)
        kept = f", and with its drift below {self.separation.highpass:g} Hz" * bool(drifting)
        sources = self._name_sources(self.removed)
        return [f"{name} holds the recording without {sources}{kept}.", *notices]

    @staticmethod
    def _name_sources(indices: Sequence[int]) -> str:
        return counted("source", [index + 1 for index in indices])


def _setting(key: str, value: object) -> str:
    """Write a setting so that it can be pasted into a command."""
    return shlex.quote(f"{key}={json.dumps(value, separators=(',', ':'), ensure_ascii=False)}")


def _check_settings(data: DictConfig, model: DictConfig) -> None:
    if data.path is None:
        raise InputError("Name the recording to separate: data.path=FILE.")
    if not isinstance(data.columns, ListConfig | None):
        raise InputError(f"data.columns is {data.columns!r}. Set it to a list, such as [2,3,4].")
    if data.rate is not None:
        require_positive("data.rate", data.rate)
    if model.components is not None:
        require_count("model.components", model.components)
    if model.highpass is not None:
        require_non_negative("model.highpass", model.highpass)
    require_positive("model.sigma", model.sigma)
    require_positive("model.tol", model.tol)
    require_count("model.max_iter", model.max_iter)
    for number in model.remove:
        require_count("A number in model.remove", number)


def _check_rate(data: DictConfig, model: DictConfig, rate: float | None) -> None:
    if rate is None and (model.highpass or data.bad_times):
        key = "model.highpass" if model.highpass else "data.bad_times"
        raise InputError(f"{key} needs a sampling rate, and the file has none: set data.rate.")
    if rate and model.highpass and model.highpass >= rate / 2:
        raise InputError(f"model.highpass is {model.highpass}. Set it below {rate / 2:g} Hz.")


def _marked_rows(recording: Recording, bad_times: Any, rate: float | None) -> Rows:
    """Return the rows that the file or `data.bad_times` marks as bad."""
    is_marked = np.zeros(len(recording.samples), bool)
    for stretch in recording.bad_stretches:
        is_marked[stretch.start : stretch.stop] = True
    end = len(is_marked) / (rate or 1)
    for stretch in bad_times if isinstance(bad_times, ListConfig) else [bad_times]:
        match list(stretch) if isinstance(stretch, ListConfig) else None:
            case [int() | float() as start, int() | float() as stop] if 0 <= start < min(stop, end):
                first, last = (round(min(time, end) * (rate or 1)) for time in (start, stop))
                is_marked[first : max(last, first + 1)] = True
            case _:
                raise InputError(
                    f"data.bad_times has {stretch}. Give pairs of a start and a stop within the "
                    f"recording's {end:g} seconds, such as 'data.bad_times=[[0,1.5],[60,62]]'."
                )
    return np.flatnonzero(is_marked)


def _load_fitted(model: DictConfig) -> Separation:
    fitted = Separation.load(user_path(model.fitted))
    if model.components not in (None, len(fitted.unmixing)):
        raise InputError(
            f"model.components is {model.components}, but model.fitted has "
            f"{len(fitted.unmixing)} sources. Leave out model.components."
        )
    return fitted


def _protect_files(run_dir: Path, parts: list[Path]) -> None:
    """Refuse a run directory in which an output would replace the input or a user's file."""
    outputs = [path for path in run_dir.glob("*") if OUTPUT.fullmatch(path.name)]
    for output in outputs:
        is_input = any(part.resolve().is_relative_to(output.resolve()) for part in parts)
        if is_input or not (run_dir / CONFIG).exists():
            raise InputError(f"The run could overwrite {output}. Choose another run_dir.")


def _measure(
    samples: Matrix, separation: Separation, summaries: list["SourceSummary"]
) -> dict[str, float]:
    """Compute the run's metrics, over the rows that were not left out."""
    values = samples[choose_rows(separation.good_rows(len(samples)), 20_000)] - separation.mean
    variances = values.var(axis=0)
    residuals = (values - values @ (separation.mixing @ separation.unmixing).T).var(axis=0)
    unexplained = residuals / np.where(variances > 0, variances, np.inf)
    names = source_names(len(summaries))
    return {
        "iterations": float(separation.iterations),
        "converged": float(separation.converged),
        "explained_variance": float(1 - unexplained.mean()),
    } | {f"{name}_kurtosis": s.kurtosis for name, s in zip(names, summaries, strict=True)}


def _earlier_runs(parents: Sequence[Path], fingerprint: str) -> Iterator[tuple[str | None, Path]]:
    """Yield the finished runs of these samples in `parents`, each after its separation's key."""
    for path in (path for parent in parents for path in sorted(parent.glob(f"*/{RECORD}"))):
        try:
            provenance = read_record(path)["provenance"]
        except (InputError, OSError):  # the file is another program's, or another user's
            continue
        if provenance["data"].get("fingerprint") == fingerprint:
            is_saved = path.with_name(SEPARATION).is_file()
            yield provenance.get("separation") if is_saved else UNSAVED, path.parent
