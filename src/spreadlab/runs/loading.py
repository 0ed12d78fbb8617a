"""Opening a run, finished or not."""

import inspect
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from spreadlab.errors import InputError, require_choice
from spreadlab.files import read_mapping, require_entries, user_path, write_json
from spreadlab.parts import ForeignPart, rebuild
from spreadlab.runs import inference
from spreadlab.runs.building import build, locate, make_importable
from spreadlab.runs.experiment import Experiment
from spreadlab.runs.identity import settings_in, shareable_settings, stage_folder
from spreadlab.runs.record import CONFIG, FINGERPRINTS, RECORD, SAMPLER, read_config, read_record
from spreadlab.training.checkpoints import (
    latest_checkpoint,
    load_checkpoint,
    load_weights,
    save_checkpoint,
)

OWN_FAMILY = re.compile(r"spreadlab\.\w+\.experiment\.\w+Experiment")
PRETRAINED = ("mnist_best",)
WEIGHTS = "model.pt"
STORED: tuple[str, ...] = ("state_dict", "parent", "changed_parts")  # what `reopen` may need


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
            always draws from the prior. Until the run is finished, a Gaussian stands in for it.
        stored: What else the checkpoint holds of the model, such as a learned spread.
    """

    record: dict[str, Any]
    checkpoint: Path
    finished: bool
    trust_code: bool
    model: Any = None
    sampler: Any = None
    stored: dict[str, Any] = field(default_factory=dict, repr=False)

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
        return inference.in_batches(self._inference, self._inference.encode, x)

    def reconstruct(self, x: Tensor | ArrayLike) -> Tensor:
        """Encode images and decode them again. An image gets the same result in every call.

        Arguments:
            x: Images, as for `encode`.

        Returns:
            The reconstructions in [0, 1] on the CPU, (N, C, H, W). For a belief net, they are the
            probabilities that the pixels are on.
        """
        return inference.in_batches(self._inference, self._inference.reconstruct, x)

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
        return inference.log_likelihood(self._inference, x, samples, seed)

    def generator(self) -> nn.Module:
        """Make a copy of the decoder and the sampler as one module, which passes `torch.export`.

        Returns:
            A module from standard normal noise (n, `noise_size`) to images (n, C, H, W). They have
            the distribution of those from `sample`.
        """
        return self._family().generator(self).cpu().eval().requires_grad_(False)

    def save(self, folder: str | Path, half: bool = False) -> Path:
        """Write a small copy of a finished run, which `load` opens and which can be shared.

        It has the record, the weights and the sampler. It has no path of yours, and cannot resume.

        Arguments:
            folder: A new or empty folder.
            half: Whether to round float32 weights to float16, which halves their size.

        Returns:
            The folder.
        """
        folder = user_path(folder)
        if not self.finished:
            raise InputError("The run is unfinished. Give its command again, and then save it.")
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder. Choose another.")

        def compact(weights: dict[str, Tensor]) -> dict[str, Tensor]:
            return {
                name: (w.half() if half and w.ndim > 1 and w.dtype == torch.float32 else w)
                .cpu()
                .clone()
                for name, w in weights.items()
            }

        needed = self._family().spread_weights
        spread = {k: w for k, w in self.stored["state_dict"].items() if k.startswith(needed)}
        weights = {"model": compact(self.model.state_dict()), "state_dict": compact(spread)}
        folder.mkdir(parents=True, exist_ok=True)
        save_checkpoint(folder / WEIGHTS, self.stored | weights)
        if self.sampler:
            save_checkpoint(folder / SAMPLER, {"model": compact(self.sampler.state_dict())})
        record: dict[str, Any] = self.record | {
            "checkpoint": WEIGHTS,
            "pictures": [],
            "notices": [],
        }
        for key in ("settings", "overrides", "provenance"):
            record[key] = shareable_settings(record[key])
        write_json(folder / RECORD, record)
        return folder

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

    def _family(self) -> type[Experiment]:
        name = str(self.record["settings"].get("family"))
        if not (self.trust_code or OWN_FAMILY.fullmatch(name)):
            raise InputError(f"The run names {name}. To import that code, pass trust_code=True.")
        return locate(name)

    @cached_property
    def _reopened(self) -> nn.Module:
        return self._family().reopen(self)

    @property
    def _inference(self) -> Any:
        return self._reopened.to(next(self.model.parameters()))  # the user may have moved `model`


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
        A `Run`, with the `model` and the `record`, and methods such as `sample` and `encode`.
    """
    folder = user_path(run_dir)
    finished = (folder / RECORD).exists()
    record, path = _finished(folder) if finished else _unfinished(folder)
    if trust_code and (folder / CONFIG).exists():
        allow_imports(read_mapping(folder / CONFIG))
    run, settings = Run(record, path, finished, trust_code), record["settings"]
    needed = ["model", "sampler"] if record.get("sampler") else ["model"]
    entries = {f"settings.{part}._target_": str for part in needed}
    require_entries(folder / (RECORD if finished else CONFIG), record, entries)
    checkpoint, sampler = load_checkpoint(path), None
    model = _restored(run.build(settings["model"], model_class), checkpoint, path)
    if record.get("sampler"):
        file = folder / Path(record["sampler"]).name
        sampler = run.build(settings["sampler"], sampler_class, latent_dim=model.latent_dim)
        is_users = not type(sampler).__module__.startswith("spreadlab.")
        _restored(sampler, load_checkpoint(file), file, adapting=is_users)
    elif not finished and (preview := checkpoint.get("preview_sampler")):
        sampler = _restored(rebuild(preview["part"]), preview, path)
    stored = {key: checkpoint[key] for key in STORED if key in checkpoint}
    return replace(run, model=model, sampler=sampler, stored=stored)


def pretrained(name: str) -> Run:
    """Load a trained run that ships with spreadlab.

    Arguments:
        name: "mnist_best", which draws digits.

    Returns:
        A `Run`, as from `load`.
    """
    require_choice("name", name, PRETRAINED)
    return load(Path(__file__).parents[1] / "weights" / name)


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


def _restored(
    module: nn.Module, checkpoint: dict[str, Any], path: Path, adapting: bool = False
) -> Any:
    """Load the checkpoint's model. With `adapting`, tensors take their stored shapes and dtypes."""
    require_entries(path, checkpoint, {"model": dict})
    for prefix, owner in module.named_modules() if adapting else ():
        for name in [*owner._buffers, *owner._parameters]:  # the public lists skip a None
            if (stored := checkpoint["model"].get(f"{prefix}.{name}".lstrip("."))) is not None:
                stored = stored.float() if stored.dtype == torch.half else stored  # from `save`
                setattr(owner, name, stored if name in owner._buffers else nn.Parameter(stored))
    load_weights(module, checkpoint["model"], path)
    return module.eval()
