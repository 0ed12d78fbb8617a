"""`experiment=ica_file`: separate a user's recording with `SpreadICA`, and clean it."""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig, ListConfig

from spreadlab.errors import InputError, require_choice, require_count, require_positive
from spreadlab.files import digest
from spreadlab.ica import Matrix
from spreadlab.ica.estimator import SpreadICA, count_components
from spreadlab.ica.estimator.outliers import find_outliers
from spreadlab.recordings.formats import counted
from spreadlab.recordings.formats.numbers import MARKS
from spreadlab.recordings.formats.wav import WavFiles
from spreadlab.recordings.picture import SourceSummary, save_sources, summarise
from spreadlab.recordings.recording import Recording, digest_files, find_parts, open_recording
from spreadlab.recordings.separation import (
    SEPARATION,
    Separation,
    source_names,
    write_sounds,
    write_tables,
)
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.record import CONFIG, RECORD, RUNS, read_record

if TYPE_CHECKING:
    from spreadlab.training.devices import Hardware

log = logging.getLogger(__name__)

OUTPUT = re.compile(
    rf"cleaned(\.\w+)?|(sources|mixing|unmixing|history)\.csv|source_\d+\.wav|{SEPARATION}", re.I
)


class FileExperiment(Experiment):
    def __init__(self, cfg: DictConfig, hardware: "Hardware"):
        super().__init__(cfg, hardware)
        data, model = cfg.data, cfg.model
        _check_settings(data, model)
        path = list(map(str, data.path)) if isinstance(data.path, ListConfig) else str(data.path)
        self.parts = find_parts(path)
        run_dir = Path(str(cfg.run_dir)).expanduser().resolve() if cfg.run_dir else None
        if run_dir:
            _protect_files(run_dir, self.parts)
        self.fitted = _load_fitted(model) if model.fitted is not None else None

        # The names, the line numbers and a cleaned copy depend on more than the samples.
        self.file_digest = digest_files(self.parts)
        file = open_recording(path, data.decimal)
        if self.fitted:
            self.recording = self.fitted.select(file, data.columns, data.exclude)
        else:
            self.recording = Recording.from_file(file, data.columns, data.exclude)
        self.rate = data.rate or self.recording.rate
        self.sound_rate = file.rate if isinstance(file, WavFiles) else None
        samples = self.recording.samples
        content = hashlib.sha256(samples.data)
        content.update(f"{samples.shape} {self.sound_rate}".encode())
        self.data_digest = content.hexdigest()[:16]

        self.estimator = SpreadICA(
            model.components, cfg.seed, sigma=model.sigma, tol=model.tol, max_iter=model.max_iter
        )
        self.key = digest([self.data_digest, self.estimator.get_params()])
        self.neighbours = (
            [run_dir.parent, RUNS] if run_dir and run_dir.parent != RUNS.resolve() else [RUNS]
        )
        self.removed = sorted({number - 1 for number in model.remove})
        self._check_numbers(model.components)

    def _check_numbers(self, components: int | None) -> None:
        """Refuse more components than the rank, and the removal of a source that will not exist."""
        earlier = None if self.fitted else find_earlier_run(self.neighbours, self.key)
        if known := (Separation.load(earlier) if earlier else self.fitted):
            count = len(known.unmixing)
        else:
            count = count_components(self.recording.samples, components)
            if self.removed and (unsaved := find_unsaved_run(self.neighbours, self.data_digest)):
                raise InputError(
                    f"{unsaved} has no {SEPARATION}, and a new fit may number the sources "
                    "differently. Delete that folder, give the command without model.remove, and "
                    "choose from the new picture."
                )
        if self.removed and self.removed[-1] >= count:
            raise InputError(
                f"model.remove has {self.removed[-1] + 1}, but the sources are numbered 1 to "
                f"{count}."
            )

    def fingerprints(self) -> dict[str, str]:
        fitted = {"fitted run": self.fitted.digest()} if self.fitted else {}
        return {"data": self.data_digest, "file": self.file_digest} | fitted

    def evaluate(self, folder: Path) -> Outcome:
        recording, samples = self.recording, self.recording.samples
        separation, notices = self._separate()
        notices = [*recording.notices, *notices, *self._describe_findings(separation)]
        labels = [channel.name or str(channel.number) for channel in recording.channels]
        separation.save(folder)
        if self.removed:
            notices += self._write_cleaned(folder, separation)

        sources = separation.sources(samples)
        write_tables(folder, separation, labels, sources)
        if self.sound_rate:
            write_sounds(folder, sources, self.sound_rate, separation.outliers)
        summaries = summarise(samples, sources, separation, self.removed)
        # This shows private data, so it is not among the outcome's pictures, which may be uploaded
        # and kept.
        for picture in save_sources(folder, summaries, recording.channels, self.rate):
            log.info("Picture: %s", picture)
        if not self.removed:
            notices.append(
                "sources.png shows the sources. To clean the recording, give the command again "
                "with the numbers of those to remove, such as 'model.remove=[1]'."
            )

        data = {
            "name": "file",
            "counts": {"samples": len(samples), "channels": samples.shape[1]},
            "columns": recording.columns,
            "fingerprint": self.data_digest,
        }
        outliers = recording.file.row_numbers(recording.rows[separation.outliers]).tolist()
        provenance = {
            "precision": "float64",
            "data": data,
            "separation": None if self.fitted else self.key,
        }
        tables: dict[str, list[dict[str, float]]] = {
            "outliers": [{recording.file.row_word: number} for number in outliers],
            "gaussian_sources": [{"source": index + 1} for index in separation.gaussian_sources],
        }
        metrics = _measure(samples, sources, separation, summaries)
        return Outcome(metrics, [], provenance, separation.history, tables, notices=notices)

    def _separate(self) -> tuple[Separation, list[str]]:
        """Load or fit the separation, with a warning if `model.remove` refers to a new fit."""
        recording = self.recording
        if self.fitted:
            glitches = find_outliers(recording.samples).tolist()
            return replace(self.fitted.of(recording), outliers=glitches), []
        if earlier := find_earlier_run(self.neighbours, self.key):
            log.info("Using the separation in %s.", earlier)
            return Separation.load(earlier).of(recording), []
        separation = Separation.fit(recording, self.estimator.set_params(verbose=True))
        unseen = (
            "No earlier run of this recording with these settings was found, so the sources were "
            "numbered afresh. Check in sources.png that the right ones were removed."
        )
        return separation, [unseen] if self.removed else []

    def _describe_findings(self, separation: Separation) -> list[str]:
        notices = []
        if separation.outliers:
            rows = self.recording.file.name_rows(self.recording.rows[separation.outliers])
            left_out_of = "the picture" if self.fitted else "the fit and the picture"
            notices.append(
                f"Left {rows} out of {left_out_of}, as far from all the other samples: a glitch or "
                "a placeholder."
            )
        if separation.gaussian_sources:
            sources = counted("Source", [index + 1 for index in separation.gaussian_sources])
            notices.append(
                f"{sources} are too near Gaussian to be told apart: each may be any mixture of "
                "them. The other sources are not affected."
            )
        if not separation.converged:
            notices.append(
                f"The fit did not converge in {separation.iterations} iterations. Raise "
                "model.max_iter or model.tol, or lower model.components."
            )
        return notices

    def _write_cleaned(self, folder: Path, separation: Separation) -> list[str]:
        name = f"cleaned{self.parts[0].suffix}" if len(self.parts) == 1 else "cleaned/"
        cleaned = separation.without(self.recording.samples, self.removed)
        notices = self.recording.write(folder / name, cleaned)
        log.info("Cleaned: %s", folder / name)
        sources = counted("source", [index + 1 for index in self.removed])
        return [f"{name} holds the recording without {sources}.", *notices]


def _check_settings(data: DictConfig, model: DictConfig) -> None:
    if data.path is None:
        raise InputError("Name the recording to separate: data.path=FILE.")
    if not isinstance(data.columns, ListConfig | None):
        raise InputError(f"data.columns is {data.columns!r}. Set it to a list, such as [2,3,4].")
    if data.decimal is not None:
        require_choice("data.decimal", data.decimal, MARKS)
    if data.rate is not None:
        require_positive("data.rate", data.rate)
    if model.components is not None:
        require_count("model.components", model.components)
    require_positive("model.sigma", model.sigma)
    require_positive("model.tol", model.tol)
    require_count("model.max_iter", model.max_iter)
    for number in model.remove:
        require_count("A number in model.remove", number)


def _load_fitted(model: DictConfig) -> Separation:
    fitted = Separation.load(Path(str(model.fitted)).expanduser())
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
    samples: Matrix, sources: Matrix, separation: Separation, summaries: list[SourceSummary]
) -> dict[str, float]:
    """Compute the run's metrics, over the rows that are not outliers."""
    kept = np.delete(np.arange(len(samples)), separation.outliers)
    kept = kept[:: 1 + len(kept) // 100_000]
    variances = samples[kept].var(axis=0)
    residuals = (samples[kept] - sources[kept] @ separation.mixing.T).var(axis=0)
    unexplained = residuals / np.where(variances > 0, variances, np.inf)
    names = source_names(len(summaries))
    return {
        "iterations": float(separation.iterations),
        "converged": float(separation.converged),
        "explained_variance": float(1 - unexplained.mean()),
    } | {f"{name}_kurtosis": s.kurtosis for name, s in zip(names, summaries, strict=True)}


def find_earlier_run(parents: Sequence[Path], key: str) -> Path | None:
    """Find a finished run in one of `parents` whose separation was fitted under this `key`."""
    for folder, provenance in _file_runs(parents):
        if provenance.get("separation") == key and (folder / SEPARATION).is_file():
            return folder
    return None


def find_unsaved_run(parents: Sequence[Path], fingerprint: str) -> Path | None:
    """Find a finished run of these samples that numbered its sources but saved no separation."""
    for folder, provenance in _file_runs(parents):
        if provenance["data"]["fingerprint"] == fingerprint and not (folder / SEPARATION).is_file():
            return folder
    return None


def _file_runs(parents: Sequence[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for parent in parents:
        for path in sorted(parent.glob(f"*/{RECORD}")):
            try:
                provenance = read_record(path).get("provenance", {})
            except (InputError, OSError):  # the file is another program's, or another user's
                continue
            if provenance.get("data", {}).get("name") == "file":
                yield path.parent, provenance
