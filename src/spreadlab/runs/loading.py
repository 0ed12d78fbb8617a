"""Opening a run, finished or not."""

import inspect
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from spreadlab.errors import InputError
from spreadlab.files import read_mapping, require_entries
from spreadlab.parts import ForeignPart, rebuild
from spreadlab.runs.building import build
from spreadlab.runs.config import make_importable
from spreadlab.runs.directory import read_config
from spreadlab.runs.identity import settings_in, stage_folder
from spreadlab.runs.record import CONFIG, FINGERPRINTS, RECORD, read_record
from spreadlab.training.checkpoints import latest_checkpoint, load_checkpoint, naming_misfits


@dataclass(frozen=True)
class Run:
    """A trained run, as `spreadlab.load` returns it.

    Attributes:
        record: The content of the run's `result.json`. For an unfinished run, it has the settings
            and no metrics.
        checkpoint: The file that the weights came from.
        finished: Whether the run had finished.
        trust_code: Whether it was loaded with permission to import the classes that it names.
        model: The trained model, such as an `Autoencoder` or a `SigmoidBeliefNet`. It is on the CPU
            and in evaluation mode.
        sampler: The `Sampler` that the run fitted, or None. `sample` uses it, while `model.sample`
            always draws from the prior.
    """

    record: dict[str, Any]
    checkpoint: Path
    finished: bool
    trust_code: bool
    model: Any = None
    sampler: Any = None

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Generate samples, with the run's fitted sampler if it has one.

        Arguments:
            n: The number of samples. With the same seed, a larger `n` begins with the same ones.
            seed: The seed of the draws.

        Returns:
            Images in [0, 1] on the CPU, (n, C, H, W). A run of ICA gives observations, (n, X).
        """
        if self.sampler:
            return self.sampler.sample(self.model, n, seed)
        return self.model.sample(n, seed)

    def encode(self, x: Tensor | ArrayLike) -> Tensor:
        """Encode images. An image gets the same code in every call.

        Arguments:
            x: A tensor or an array, (N, C, H, W) or (N, H, W, C), of floats in [0, 1] or of bytes.
                For a belief net, the images must be binary.

        Returns:
            The codes on the CPU, (N, Z). For a δ-VAE, they are the encoder's mean, averaged over
            draws of the spread's noise. For a belief net, they are the probabilities that the units
            of the top layer are on.
        """
        from spreadlab import inference  # it imports this module, and the model families

        return inference.encode(self, x)

    def reconstruct(self, x: Tensor | ArrayLike) -> Tensor:
        """Encode images and decode them again. An image gets the same result in every call.

        Arguments:
            x: Images, as for `encode`.

        Returns:
            The reconstructions in [0, 1] on the CPU, (N, C, H, W). For a belief net, they are the
            probabilities that the pixels are on.
        """
        from spreadlab import inference

        return inference.reconstruct(self, x)

    def log_likelihood(self, x: Tensor | ArrayLike, samples: int = 100, seed: int = 0) -> Tensor:
        """Estimate each image's log-likelihood by importance sampling.

        A δ-VAE has no density of its own, so this gives its spread log-likelihood: E log p̃(y),
        over y = f(x) + noise. That compares only between runs with the same noise and map.

        Arguments:
            x: Images, as for `encode`.
            samples: The number of codes to draw from the encoder, at most 10⁷. On average the
                estimate is too low, and less so with more.
            seed: The same seed gives the same estimates.

        Returns:
            The estimates in nats, on the CPU, (N,).
        """
        from spreadlab import inference

        return inference.log_likelihood(self, x, samples, seed)

    def build(self, section: dict[str, Any], given: type | None = None, **offered: object) -> Any:
        """Build an untrained part, such as the noise, from the run's settings.

        Arguments:
            section: A section of `record["settings"]`, with its class under `_target_`.
            given: A class to use in place of that one.
            **offered: Further arguments for the class.

        Returns:
            The new object.
        """
        with torch.random.fork_rng(devices=[]):  # initial weights must not use up a caller's draws
            if given:
                takes = inspect.signature(given).parameters
                arguments = {k: v for k, v in section.items() if k != "_target_"}
                return given(**arguments, **{k: v for k, v in offered.items() if k in takes})
            try:
                return (build if self.trust_code else rebuild)(section, **offered)
            except ForeignPart as part:
                raise InputError(
                    f"The run names {part.target}, which is not one of spreadlab's parts. To let "
                    "it import and run that code, pass trust_code=True or --trust-code."
                ) from None


def load(
    run_dir: str | Path,
    model_class: type[nn.Module] | None = None,
    sampler_class: type[nn.Module] | None = None,
    *,
    trust_code: bool = False,
) -> Run:
    """Load a run's trained model, wherever it was trained.

    An unfinished run is loaded from its last checkpoint.

    Arguments:
        run_dir: The run directory.
        model_class: The class of the run's networks, if they are your own.
        sampler_class: The class of its sampler, if that is your own.
        trust_code: Whether to import and call whatever classes the run names. Without it, only
            spreadlab's own parts are imported.

    Returns:
        A `Run`, with the `model` and the `record`, and the methods `sample`, `encode`,
        `reconstruct` and `log_likelihood`.
    """
    folder = Path(run_dir).expanduser()
    finished = (folder / RECORD).exists()
    record, path = _finished(folder) if finished else _unfinished(folder)
    if trust_code and (folder / CONFIG).exists():
        allow_imports(read_mapping(folder / CONFIG))
    run, settings = Run(record, path, finished, trust_code), record["settings"]
    needed = ["model", "sampler"] if record.get("sampler") else ["model"]
    entries = {f"settings.{part}._target_": str for part in needed}
    require_entries(folder / (RECORD if finished else CONFIG), record, entries)
    model = _restored(run.build(settings["model"], model_class), path)
    if not record.get("sampler"):
        return replace(run, model=model)
    sampler = run.build(settings["sampler"], sampler_class, latent_dim=model.latent_dim)
    sampler = _restored(sampler, folder / Path(record["sampler"]).name)
    return replace(run, model=model, sampler=sampler)


def allow_imports(config: dict[str, Any]) -> None:
    """Let a trusted run's classes be found where it was trained, or in the working directory."""
    make_importable([*config.get("import_path", []), str(Path.cwd())])


def _finished(folder: Path) -> tuple[dict[str, Any], Path]:
    record = read_record(folder / RECORD)
    if not record["checkpoint"]:
        raise InputError(
            f"{record['experiment']} leaves no model to load: see the files in {folder}."
        )
    path = folder / Path(record["checkpoint"]).name
    if not path.exists():
        raise InputError(f"{folder} has a record but no weights. Train the run again to sample it.")
    return record, path


def _unfinished(folder: Path) -> tuple[dict[str, Any], Path]:
    if not (folder / FINGERPRINTS).exists():
        raise InputError(f"{folder} is not a run directory: it has no {RECORD} or {FINGERPRINTS}.")
    config, fingerprints = read_config(folder), read_mapping(folder / FINGERPRINTS)
    path = latest_checkpoint(folder)
    if not path and "first_stage" in config:
        pattern = stage_folder(folder, config, fingerprints, data_name="*")
        path = next(map(latest_checkpoint, pattern.parent.glob(pattern.name)), None)
    if not path:
        raise InputError(f"{folder} has no checkpoint yet. Wait for it, or give its command again.")
    record = {key: config.get(key) for key in ("experiment", "scale", "seed")}
    return record | {"metrics": {}, "settings": settings_in(config)}, path


def _restored(module: nn.Module, path: Path) -> Any:
    checkpoint = load_checkpoint(path)
    require_entries(path, checkpoint, {"model": dict})
    with naming_misfits(path):
        module.load_state_dict(checkpoint["model"])
    return module.eval()
