import csv
import gc
import io
import os
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_fid import inception

from spreadlab.metrics import dino
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs.config import compose
from spreadlab.training.checkpoints import latest_checkpoint, load_checkpoint
from spreadlab.training.module import TrainingModule

CELEBA_IDS = [*range(1, 12), 162_770, 162_771, 170_000, 182_637, 182_638, 190_000, 202_599]
TINY = {
    "mnist": "model.width=16 model.latent_dim=4 schedule.epochs=4 alternation.model_epochs=2 "
    "schedule.validation_images=5",
    "celeba": "model.width=2 model.latent_dim=4 schedule.epochs=2 first_stage.epochs=2 "
    "schedule.validation_images=5",
    "best": "model.width=2 model.encoder_width=2 model.latent_dim=4 schedule.epochs=2 "
    "schedule.validation_images=5 sampler.images=200",
    "faces": "first_stage.epochs=1",
    "sbn": "model.latents=[4] model.hidden=[4] schedule.epochs=4 schedule.curve_images=5 "
    "likelihood.samples=4 noise_study.alphas=[]",
}


def pytest_configure():
    # The suite runs in two processes, and its tensors are too small to gain from threads.
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["HF_HUB_OFFLINE"] = "1"
    torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all of the imported libraries


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's data, keys or caches, or reaches the network."""

    def no_network(*args, **kwargs):
        raise OSError("tests do not download")

    def folders_only(model, pretrained=dino._pretrained):
        if model == dino.MODEL:
            raise dino.DinoUnavailable("tests do not download.")
        return pretrained(model)

    for name in [name for name in os.environ if name.startswith(("SPREADLAB_", "WANDB_"))]:
        monkeypatch.delenv(name)
    for name in ("SPREADLAB_DATA", "SPREADLAB_CACHE", "TORCH_HOME", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb_home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr("torchvision.datasets.MNIST.download", no_network)
    monkeypatch.setattr("torchvision.datasets.CelebA.download", no_network)
    monkeypatch.setattr("torch.hub.download_url_to_file", no_network)
    monkeypatch.setattr(dino, "_pretrained", folders_only)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def celeba_jpegs():
    """Smooth random pictures with CelebA's names and size: 12 to train, 3 and 3 held out."""

    def jpeg(number):
        coarse = np.random.RandomState(number).randint(256, size=(6, 5, 3)).astype(np.uint8)
        content = io.BytesIO()
        Image.fromarray(coarse).resize((178, 218)).save(content, "JPEG")
        return content.getvalue()

    return {f"{number:06d}.jpg": jpeg(number) for number in CELEBA_IDS}


@pytest.fixture
def celeba_root(tmp_path, celeba_jpegs):
    root = tmp_path / "faces"
    root.mkdir()
    for name, content in celeba_jpegs.items():
        (root / name).write_bytes(content)
    return root


@pytest.fixture
def tiny_arguments(celeba_root):
    """Arguments that shrink an experiment to a few steps on the CPU."""

    def arguments(experiment, *overrides):
        own_images = experiment == "image_folder"
        faces = own_images or experiment in ("celeba_best", "celeba_flow")
        kind = "best" if faces or experiment == "mnist_best" else experiment.partition("_")[0]
        return [
            f"experiment={experiment}",
            "scale=demo",
            f"data.{'path' if own_images else 'root'}={celeba_root}",
            "schedule.steps_per_epoch=3",
            "schedule.batch_size=5",
            "trainer.accelerator=cpu",
            "trainer.precision=float32",
            *TINY[kind].split(),
            *(TINY["faces"].split() if faces else []),
            *overrides,
        ]

    return arguments


@pytest.fixture
def tiny(tiny_arguments):
    return lambda *arguments: compose(tiny_arguments(*arguments))


@pytest.fixture
def before_step(monkeypatch):
    """Give it actions by step. Each is called once, with the module, as that step begins."""
    actions, training_step = {}, TrainingModule.training_step

    def step_after_action(module, batch, batch_idx):
        actions.pop(module.step, lambda _: None)(module)
        return training_step(module, batch, batch_idx)

    monkeypatch.setattr(TrainingModule, "training_step", step_after_action)
    return actions


@pytest.fixture
def moves(monkeypatch):
    """After each stage, it is given a vector for each optimiser: how far its weights moved."""
    found, starts = [], []

    def weights(module):
        groups = [optimiser.param_groups[0] for optimiser in module.trainer.optimizers]
        return [torch.cat([p.detach().flatten() for p in g["params"]]).cpu() for g in groups]

    def start(module, on_fit_start=TrainingModule.on_fit_start):
        on_fit_start(module)
        starts[:] = weights(module)

    def end(module):
        found.extend(map(torch.sub, weights(module), starts))

    monkeypatch.setattr(TrainingModule, "on_fit_start", start)
    monkeypatch.setattr(TrainingModule, "on_train_end", end)
    return found


@pytest.fixture
def last_checkpoint():
    return lambda folder: load_checkpoint(latest_checkpoint(folder))


@pytest.fixture
def history_of():
    return lambda run: list(csv.DictReader((run.folder / "history.csv").read_text().splitlines()))


@pytest.fixture
def assert_same_run(last_checkpoint):
    def compare(a, b):
        assert (a.folder / "history.csv").read_text() == (b.folder / "history.csv").read_text()
        assert a.record["metrics"] == b.record["metrics"]
        weights = [last_checkpoint(run.folder)["state_dict"] for run in (a, b)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)

    return compare


@pytest.fixture
def row_sums_for_inception(monkeypatch):
    """A quick stand-in for the network, which has tests of its own."""

    def build(self, weights, device="cpu", dtype=torch.float32):
        self.sha256, self.pipeline = "stand-in", f"row sums in {dtype}"

    def row_sums(self, pixels, label):
        return pixels.sum(axis=(2, 3), dtype="float32") / 1000

    monkeypatch.setattr("spreadlab.metrics.inception.require_weights", lambda given: None)
    monkeypatch.setattr(InceptionFeatures, "__init__", build)
    monkeypatch.setattr(InceptionFeatures, "__call__", row_sums)


@pytest.fixture(scope="session")
def inception_weights(tmp_path_factory):
    """Random weights in pytorch-fid's layout, scaled so that the signal reaches the last layer."""
    torch.manual_seed(0)
    with (
        patch.object(inception, "load_state_dict_from_url"),
        patch.object(torch.nn.Module, "load_state_dict"),
    ):
        network = inception.fid_inception_v3()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var):
                tensor.uniform_(0.8, 1.2)
            for tensor in (layer.bias.data, layer.running_mean):
                tensor.normal_(std=0.1)
    path = tmp_path_factory.mktemp("inception") / "random.pth"
    torch.save(network.state_dict(), path)
    return path
