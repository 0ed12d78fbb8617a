"""Experiments and parts of a user's own, found through --config-dir."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import spreadlab
from spreadlab.commands import evaluate, sample
from spreadlab.data.images import to_pixels
from spreadlab.errors import InputError
from spreadlab.runs import images as sources
from spreadlab.runs.config import as_dict, compose, options_of, searching
from spreadlab.runs.identity import shareable_settings
from spreadlab.runs.own_code import source_fingerprints
from spreadlab.runs.train import train

PARTS = """
import torch
from torch import nn
from spreadlab.delta_vae import Autoencoder, Sampler
from spreadlab.spread import GaussianNoise, InjectiveMap

class Net(Autoencoder):
    def __init__(self, units, image_shape=(1, 28, 28)):
        trunk = nn.Sequential(nn.Flatten(), nn.Linear(784, units))
        decoder = nn.Sequential(nn.Linear(3, 784), nn.Unflatten(1, tuple(image_shape)))
        super().__init__(trunk, units, decoder, latent_dim=3)

def read(file):
    pass

class Noise(GaussianNoise):
    def __init__(self, variance):
        super().__init__(variance**0.5)

class Gain(InjectiveMap):
    def __init__(self, start):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(start))
    def forward(self, points):
        return self.gain * points
    def inverse(self, mapped):
        return mapped / self.gain

class Shifted(Sampler):
    def __init__(self):
        super().__init__(latent_dim=3)
        self.register_buffer("mean", torch.zeros(3))
    def fit(self, source, seed):
        self.mean.copy_(source(50).mean(dim=0))
    def transform(self, normal, uniform):
        return normal + self.mean
"""
GLOBAL = "# @package _global_\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write_file(name, text):
        path = tmp_path / "mine" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    write_file("my_parts.py", PARTS)
    yield write_file
    sys.modules.pop("my_parts", None)


def composed(arguments):
    with searching("mine"):
        return compose(arguments.split())


def test_settings_apply_as_recipe_scale_experiment_and_command_line(write):
    own = "defaults: [mnist_laplace]\nmodel: {width: 800}\nscales: {demo: {model: {width: 9}}}"
    write("experiment/wide.yaml", GLOBAL + own)
    small = composed("experiment=wide scale=small")
    assert (small.model.width, small.schedule.epochs, small.schedule.batch_size) == (800, 50, 100)
    assert composed("experiment=wide scale=demo").model.width == 9
    assert composed("experiment=wide scale=small model.width=7").model.width == 7
    assert composed("experiment=wide scale=demo model={depth:2}").model.latent_dim == 12
    assert composed("experiment=sbn_linear scale=demo").model.hidden == []


def test_no_demo_downloads_anything():
    for name in options_of("experiment"):
        cfg = compose([f"experiment={name}", "scale=demo"])
        assert not cfg.get("fid", {}).get("enabled") and not cfg.get("data", {}).get("download")


def test_a_recipe_adjusts_a_shipped_part_and_leaves_ones_own_as_written(write):
    write("model/wide.yaml", "defaults: [mlp]\nwidth: 800")
    write("spread/faint.yaml", "_target_: spreadlab.spread.LaplaceNoise\nsigma: 0.01")
    cfg = composed("experiment=celeba_vae scale=small model=wide spread=faint")
    assert (cfg.model.width, cfg.spread.sigma) == (800, 0.01)
    cfg = composed("experiment=celeba_best scale=small model=mlp spread=student")
    assert (cfg.model.width, cfg.spread.sigma, "blocks" in cfg.model) == (32, 0.3, False)


def test_a_class_named_in_an_experiment_inherits_only_the_keys_that_it_takes(write):
    own = "defaults: [mnist_vae]\nmodel: {_target_: my_parts.Net, units: 5}"
    write("experiment/inline.yaml", GLOBAL + own)
    assert composed("experiment=inline scale=demo").model.keys() == {
        "_target_",
        "units",
        "image_shape",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("_target_: my_prats.Net", "my_prats.Net cannot be imported"),
        ("_target_: my_parts.Net\nunits: 2\nunit: 2", r"no argument unit\. Remove model\.unit"),
        ("_target_: my_parts.Net", "Net needs.*units"),
        ("_target_: torch.nn.ReLU", r"subclass of spreadlab\.delta_vae\.Autoencoder"),
    ],
)
def test_a_wrong_part_is_named(write, content, message):
    write("model/own.yaml", content)
    with searching("mine"), pytest.raises(InputError, match=message):
        train(compose(["experiment=mnist_vae", "scale=demo", "model=own"]))


def test_ones_own_parts_train_and_then_open_only_with_consent(
    write, row_sums_for_inception, capsys
):
    write("model/own.yaml", "_target_: my_parts.Net\nunits: 4")
    write("spread/own.yaml", "_target_: my_parts.Noise\nvariance: 0.04")
    write("map/own.yaml", "_target_: my_parts.Gain\nstart: 1.0")
    write("sampler/own.yaml", "_target_: my_parts.Shifted")
    command = (
        "experiment=mnist_best scale=demo model=own spread=own map=own sampler=own run_dir=run"
    )
    short = "schedule.epochs=1 schedule.steps_per_epoch=3 fid.enabled=true fid.samples=9"
    before = sys.path.copy()
    with searching("mine"):
        record = train(compose(f"{command} {short}".split())).record
    assert record["metrics"]["map_gain"] != 1
    del sys.modules["my_parts"]  # as in a new process
    sys.path[:] = before
    sources.usual_paths.cache_clear()

    with pytest.raises(InputError, match=r"my_parts\.Net.*trust_code=True"):
        spreadlab.load("run")
    for main in (sample.main, evaluate.main):
        with pytest.raises(SystemExit, match="--trust-code"):
            main(["run"])
    assert "my_parts" not in sys.modules

    run = spreadlab.load("run", trust_code=True)
    classes = type(run.model), type(run.sampler)
    assert torch.equal(run.sample(2), spreadlab.load("run", *classes).sample(2))
    sample.main(["run", "--trust-code", "--out", "grid.png"])
    assert Path("grid.png").read_bytes() == Path("run/samples.png").read_bytes()
    sample.main(["run", "--trust-code", "--kind", "reconstructions"])
    capsys.readouterr()
    evaluate.main(["run", "--trust-code"])
    assert json.loads(capsys.readouterr().out)["fid"] == pytest.approx(record["metrics"]["fid"])


def test_ones_own_data_go_to_no_logger_unless_asked_and_their_paths_to_none(write):
    own = "image_shape: [1, 28, 28]\ndata: {_target_: my_parts.read, file: /ann/scans}"
    write("data/scans.yaml", GLOBAL + own)
    write("experiment/mine.yaml", GLOBAL + "defaults: [mnist_vae, {override /data: scans}]")
    write("experiment/shown.yaml", GLOBAL + "defaults: [mine, {override /logger: wandb}]")
    for arguments, logger in {
        "experiment=mnist_vae": "wandb",
        "experiment=mnist_vae data=scans": "csv",
        "experiment=celeba_best data=folder": "csv",
        "experiment=sbn_vimco data=npy": "csv",
        "experiment=mine": "csv",
        "experiment=mine logger.project=scans": "wandb",
        "experiment=shown": "wandb",
    }.items():
        assert composed(arguments).choices.logger == logger
    sent = shareable_settings(as_dict(composed("experiment=shown")))
    assert sent["data"] == {"_target_": "my_parts.read"}


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("nn.Flatten(), nn.Linear", "nn.Flatten(), activation(), nn.Linear", False),
        ("return nn.ReLU()", "return nn.Tanh()", False),
        ("SLOPE = 1", "SLOPE = 2", False),
        ("SIZES = [SLOPE, 3]", "SIZES = [SLOPE, 4]", False),
        ("latent_dim=3)\n\ndef read", "latent_dim=3)  # a comment\n\ndef read", True),
        ("variance**0.5", "variance", True),
    ],
)
def test_after_ones_own_class_is_edited_neither_its_run_nor_its_stage_is_reused(
    write, old, new, same
):
    helper = "SLOPE = 1\nSIZES = [SLOPE, 3]\ndef activation():\n    SIZES.append(0)\n"
    helper += "    return nn.ReLU()\n"
    source = (
        PARTS.replace("nn.Linear(784, units))", "nn.Linear(784, units), activation())") + helper
    )
    write("model/own.yaml", "_target_: my_parts.Net\nunits: 4")

    def trained(text, folder):
        write("my_parts.py", text + len(folder) * "\n")  # or Python could reuse its compiled copy
        sys.modules.pop("my_parts", None)
        short = (
            f"schedule.epochs=1 schedule.steps_per_epoch=2 inspection.samples=2 run_dir={folder}"
        )
        with searching("mine"):
            return train(compose(f"experiment=mnist_vae scale=demo model=own {short}".split()))

    first, second = trained(source, "a"), trained(source.replace(old, new), "bb")
    assert (first.record["provenance"]["parent"] == second.record["provenance"]["parent"]) == same
    with nullcontext() if same else pytest.raises(InputError, match=r"source of my_parts\.Net was"):
        assert trained(source.replace(old, new), "a") == first
    if same:  # the list has grown meanwhile, which is no edit
        fingerprints = source_fingerprints(first.record["settings"])
        sys.modules["my_parts"].activation()
        assert source_fingerprints(first.record["settings"]) == fingerprints


@pytest.mark.parametrize(
    ("imports", "use"),
    [
        ("from my_sizes import SIZES", "SIZES"),
        ("from my_sizes import SIZES as WIDTHS", "WIDTHS"),
        ("from my_sizes import *", "SIZES"),
        ("import my_sizes", "my_sizes.SIZES"),
    ],
)
def test_an_edit_to_an_imported_list_is_seen(write, monkeypatch, tmp_path, imports, use):
    write("my_parts.py", f"{imports}\ndef make():\n    return {use}\n")
    monkeypatch.syspath_prepend(tmp_path / "mine")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fingerprint(text):
        write("my_sizes.py", text)
        found = source_fingerprints({"model": {"_target_": "my_parts.make"}})
        del sys.modules["my_parts"], sys.modules["my_sizes"]
        return found

    first = fingerprint("INNER = [1]\nSIZES = [*INNER, 2]\nUNUSED = [3]")
    assert first == fingerprint("INNER = [1]\nSIZES = [*INNER, 2]\nUNUSED = [33]")
    assert first != fingerprint("INNER = [1]\nSIZES = [*INNER, 222]\nUNUSED = [3]")
    assert first != fingerprint("INNER = [1111]\nSIZES = [*INNER, 2]\nUNUSED = [3]")


LEARNED_NOISE = """
import math, torch
from spreadlab.spread import Noise

class Learned(Noise):
    def __init__(self, sigma, weight, limits):
        super().__init__()
        self.sigma = torch.nn.Parameter(torch.tensor(math.log(sigma)))
        self.weight, self.least = 2 * weight, limits["least"]

    def sample_like(self, points):
        self.weight = max(self.least, self.weight - 0.125 * self.training)
        return self.sigma.exp() * torch.randn_like(points)

    def energy(self, residuals):
        return self.weight * (residuals / self.sigma.exp()).square().flatten(1).sum(1)

    def log_normaliser(self, dimensions):
        return dimensions * self.sigma
"""
AS_PROPERTY = """
    weight = property(lambda self: -self._minus, lambda self, new: setattr(self, "_minus", -new))
"""


@pytest.mark.parametrize("more", ["", AS_PROPERTY], ids=["attribute", "property"])
def test_ones_own_noise_resumes_and_reopens_with_what_it_learned_or_changed(
    write, tiny, assert_same_run, more
):
    write("my_parts.py", LEARNED_NOISE + more)
    write(
        "spread/own.yaml", "{_target_: my_parts.Learned, sigma: 0.3, weight: 2, limits: {least: 1}}"
    )
    with searching("mine"):
        unbroken = train(tiny("mnist_gaussian", "spread=own"))
        train(tiny("mnist_gaussian", "spread=own", "run_dir=run", "schedule.epochs=2"))
        assert_same_run(train(tiny("mnist_gaussian", "spread=own", "run_dir=run")), unbroken)
    noise = spreadlab.load("run", trust_code=True)._inference.vae.noise
    assert noise.weight == 4 - 12 * 0.125  # the spread's two turns have twelve steps
    assert 0 < abs(noise.sigma.exp().item() - 0.3) < 0.01


SAMPLERS_WITHOUT_STATE = """
from spreadlab.delta_vae import Sampler

class Truncated(Sampler):
    def transform(self, normal, uniform):
        return normal / 10

class Forgetful(Truncated):
    def fit(self, source, seed):
        self.mean = source(10).mean(dim=0)
"""


def test_a_sampler_without_state_is_loaded_unless_it_would_forget_its_fit(write, tiny):
    write("my_parts.py", SAMPLERS_WITHOUT_STATE)
    for name in ("Truncated", "Forgetful"):
        write(f"sampler/{name}.yaml", f"_target_: my_parts.{name}")
    with searching("mine"):
        with pytest.raises(InputError, match="Forgetful has a fit, but nowhere to save"):
            train(tiny("mnist_gaussian", "sampler=Forgetful"))
        folder = train(tiny("mnist_gaussian", "sampler=Truncated")).folder
    run = spreadlab.load(folder, trust_code=True)
    expected = run.model.decode(run.model.prior_codes(3).float() / 10)
    torch.testing.assert_close(run.sample(3), expected)


SIZED_BY_THE_DATA = """
import torch
from torch import nn
from spreadlab.delta_vae import Autoencoder, Sampler

class Lazy(Autoencoder):
    def __init__(self, width, latent_dim):
        trunk = nn.Sequential(nn.Flatten(), nn.LazyLinear(width), nn.LazyBatchNorm1d())
        decoder = nn.Sequential(nn.LazyLinear(784), nn.Unflatten(1, (1, 28, 28)))
        super().__init__(trunk, width, decoder, latent_dim)

class Kernels(Sampler):
    def __init__(self):
        super().__init__(latent_dim=3)
        self.register_buffer("centres", torch.empty(0))
    def fit(self, source, seed):
        self.centres = source(20)
    def transform(self, normal, uniform):
        return self.centres[(uniform * len(self.centres)).long()] + normal / 10
"""


def test_lazy_layers_and_a_buffer_that_fit_resizes_train_and_open(write, tiny):
    write("my_parts.py", SIZED_BY_THE_DATA)
    write("model/lazy.yaml", "{_target_: my_parts.Lazy, width: 8, latent_dim: 3}")
    write("sampler/kernels.yaml", "_target_: my_parts.Kernels")
    with searching("mine"):
        parts = "model=lazy", "sampler=kernels", "averaging.power=2"
        with pytest.raises(InputError, match="codes of size 3, but the networks' have size 4"):
            train(tiny("mnist_gaussian", *parts))
        folder = train(tiny("mnist_gaussian", *parts, "model.latent_dim=3")).folder
    run = spreadlab.load(folder, trust_code=True)
    assert run.sampler.centres.shape == (20, 3)
    first_tile = np.asarray(Image.open(folder / "samples.png"))[2:30, 2:30, :1]
    np.testing.assert_allclose(first_tile, to_pixels(run.sample(1))[0], atol=1)


ANY_BUFFERS = """
import torch
from spreadlab.delta_vae import Sampler

class Whitening(Sampler):
    def __init__(self, latent_dim):
        super().__init__(latent_dim)
        self.factor = torch.nn.Parameter(torch.eye(1))
        self.register_buffer("order", torch.empty(0))
        self.register_buffer("mean", None)
    def fit(self, source, seed):
        codes = source(20)
        self.factor = torch.nn.Parameter(codes.double().T.cov())
        self.order, self.mean = codes.var(0).argsort(), codes.mean(0, keepdim=True)
    def transform(self, normal, uniform):
        return normal[:, self.order] @ self.factor + self.mean
"""


def test_a_sampler_opens_with_the_tensors_that_fit_gave_it(write, tiny):
    write("my_parts.py", ANY_BUFFERS)
    write("sampler/whitening.yaml", "{_target_: my_parts.Whitening, latent_dim: 4}")
    with searching("mine"):
        folder = train(tiny("mnist_gaussian", "sampler=whitening")).folder
    run = spreadlab.load(folder, trust_code=True)
    first_tile = np.asarray(Image.open(folder / "samples.png"))[2:30, 2:30, :1]
    np.testing.assert_allclose(first_tile, to_pixels(run.sample(1))[0], atol=1)
    small = spreadlab.load(run.save("small", half=True), trust_code=True)
    dtypes = [tensor.dtype for tensor in small.sampler.state_dict().values()]
    assert dtypes == [torch.float64, torch.int64, torch.float32]
    torch.testing.assert_close(small.sample(4), run.sample(4), atol=5e-3, rtol=0)
