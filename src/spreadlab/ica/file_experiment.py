"""`experiment=ica_file`: separate a user's recording with `SpreadICA`."""

import hashlib
import logging
import warnings
from pathlib import Path

import numpy as np
from omegaconf import DictConfig, ListConfig
from scipy.io import wavfile

from spreadlab.data.recordings import read_recording
from spreadlab.errors import InputError, require_count, require_positive
from spreadlab.files import atomic_write
from spreadlab.ica.estimator import SpreadICA, whitening_of
from spreadlab.ica.mixture import Matrix
from spreadlab.ica.pictures import save_sources
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.training.devices import Hardware
from spreadlab.training.history import Row

log = logging.getLogger(__name__)

WAV_PEAK = 0.9 * 2**15


class FileExperiment(Experiment):
    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        data, model = cfg.data, cfg.model
        if data.path is None:
            raise InputError("Name the recording to separate: data.path=FILE.")
        if not isinstance(data.columns, ListConfig | None):
            raise InputError(
                f"data.columns is {data.columns!r}. Set it to a list, such as [2,3,4]."
            )
        if model.components is not None:
            require_count("model.components", model.components)
        require_positive("model.sigma", model.sigma)
        require_positive("model.tol", model.tol)
        require_count("model.max_iter", model.max_iter)
        self.recording = read_recording(str(data.path), data.columns, data.exclude)
        samples = self.recording.samples
        whitening_of(samples - samples.mean(axis=0), model.components)  # refuses too many
        self.estimator = SpreadICA(
            model.components, cfg.seed, sigma=model.sigma, tol=model.tol, max_iter=model.max_iter
        )

    def fingerprints(self) -> dict[str, str]:
        content = hashlib.sha256(self.recording.samples.data)
        content.update(f"{self.recording.samples.shape} {self.recording.rate}".encode())
        return {"data": content.hexdigest()[:16]}

    def evaluate(self, folder: Path) -> Outcome:
        ica, samples = self.estimator, self.recording.samples
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sources = ica.fit_transform(samples)
        for warning in caught:
            log.warning("Warning: %s", warning.message)

        names = [f"source_{number}" for number in range(1, sources.shape[1] + 1)]
        _write_csv(folder / "mixing.csv", names, ica.mixing_)
        _write_csv(folder / "sources.csv", names, sources)
        if self.recording.rate:
            for name, source in zip(names, sources.T, strict=True):
                _write_wav(folder / f"{name}.wav", self.recording.rate, source)
        log.info("The sources and the mixing are in %s.", folder)

        unexplained = (samples - ica.inverse_transform(sources)).var(axis=0) / samples.var(axis=0)
        metrics = {
            "iterations": float(ica.n_iter_),
            "converged": float(ica.converged_),
            "explained_variance": float(1 - unexplained.mean()),
        } | {f"{name}_kurtosis": float(k) for name, k in zip(names, ica.kurtosis_, strict=True)}
        data = {
            "name": "file",
            "counts": {"samples": len(samples), "channels": samples.shape[1]},
            "columns": self.recording.columns,
            "fingerprint": self.fingerprints()["data"],
        }
        provenance = {"precision": "float64", "data": data}
        history: list[Row] = [dict(row) for row in ica.history_]
        return Outcome(metrics, [save_sources(sources, folder)], provenance, history)


def _write_csv(path: Path, names: list[str], values: Matrix) -> None:
    with atomic_write(path) as file:
        np.savetxt(file, values, fmt="%.9g", delimiter=",", header=",".join(names), comments="")


def _write_wav(path: Path, rate: int, source: Matrix) -> None:
    with atomic_write(path) as file:
        wavfile.write(
            file, rate, np.round(source * WAV_PEAK / np.abs(source).max()).astype(np.int16)
        )
