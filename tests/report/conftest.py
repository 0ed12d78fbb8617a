"""A factory of small run directories, so that the report's tests train and copy nothing."""

import json
from pathlib import Path

import pytest
import yaml

IMAGES = {"name": "digits", "counts": {"train": 9}, "fingerprint": "0123456789abcdef"}
FID = {"split": "test", "samples": 50, "references": 50}
FID |= {"weights_sha256": "f" * 64, "official_weights": True}
DINO = {"model": "vits14", "size": 224, "samples": 50, "references": 50, "weights_sha256": "d" * 64}
# What a run has by default, by its experiment or that name's first word.
DELTA_VAE = {
    "settings": {"spread.sigma": 0.5, "spread._target_": "Laplace", "first_stage.epochs": 0},
    "metrics": {"spread_bound": -9, "loss": 9, "reconstruction_mse": 0.1},
    "provenance": {"data": IMAGES | {"held_out_split": "test"}},
    "history": "epoch,step,phase,validation_spread_bound\n1,5,model,-10\n2,10,model,-9\n",
}
FAMILIES = {
    "mnist": DELTA_VAE,
    "celeba": DELTA_VAE,
    "celeba_vae": DELTA_VAE | {"settings": DELTA_VAE["settings"] | {"spread.sigma": 0.7}},
    "sbn": {
        "settings": {"model.latents": [4], "schedule.curve_images": None, "schedule.keep": "best"},
        "metrics": {"log_likelihood": -99, "validation_bound": -101, "test_bound": -100},
        "provenance": {"data": IMAGES, "likelihood_samples": 10},
        "history": "epoch,step,train_bound,test_bound\n1,5,-120,-121\n2,10,-99,-100\n",
    },
    "loss": {
        "settings": {"loss": "spread"},
        "metrics": {"step_ms": 1},
        "provenance": {"data": {"name": "implicit_problems"}},
        "history": "",
    },
    "ica": {
        "settings": {"iterations": 3},
        "metrics": {"relative_error": 0.1},
        "provenance": {"data": {"name": "laplace_mixture"}},
        "history": "epoch,step,relative_error\n1,1,0.5\n2,2,0.1\n",
    },
}


def nested(flat):
    tree = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


@pytest.fixture
def results(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def add_run(results):
    """Write a finished run into `results`, and give its folder.

    `typed` is what its command changed, and `implied` the settings that follow from it. `scoring`
    changes the protocols of FID and DINO. A metric that is None is left out.
    """

    def add(
        experiment="mnist_gaussian",
        typed=None,
        seed=0,
        *,
        scale="small",
        implied=None,
        provenance=None,
        scoring=None,
        history=None,
        tables=None,
        at=None,
        **metrics,
    ):
        kind = experiment.partition("_")[0]
        family, typed = FAMILIES.get(experiment, FAMILIES[kind]), dict(typed or {})
        name = {"experiment": experiment, "scale": scale, "seed": seed}
        settings = {key: value for key, value in typed.items() if "." in key or key == kind}
        settings = nested(name | {"family": kind} | family["settings"] | settings | (implied or {}))
        protocols = {"fid": FID | (scoring or {}), "dino": DINO | (scoring or {})}
        record = name | {
            "format": 1,
            "metrics": {k: v for k, v in (family["metrics"] | metrics).items() if v is not None},
            "provenance": {
                "hardware": {"gpu": None, "cpu": "x86_64", "threads": 1},
                "precision": "float32",
                "steps": 10,
                "wall_seconds": {"first_stage": 0, "training": 60, "evaluation": 0},
                **{metric: protocols[metric] for metric in protocols if metric in metrics},
                **family["provenance"],
                **(provenance or {}),
            },
            "tables": tables or {},
            "checkpoint": None,
            "pictures": [],
            "settings": settings,
            "overrides": typed,
        }
        folder = results / (at or f"run{len(list(results.iterdir())):03}")
        folder.mkdir(parents=True)
        config = settings | {"choices": {"spread": typed.get("spread", "laplace")}}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "fingerprints.json").write_text("{}")
        (folder / "history.csv").write_text(history or family["history"])
        (folder / "result.json").write_text(json.dumps(record))
        return folder

    return add


@pytest.fixture
def add_row(add_run):
    """Write a run of one of the papers' rows."""
    return lambda row, seed=0, **fields: add_run(row.experiment, row.overrides, seed, **fields)


@pytest.fixture
def undrawn(monkeypatch):
    """Leave the report's pictures empty, which saves most of its time."""
    monkeypatch.setattr("spreadlab.report.writing.as_png", lambda draw: b"")


@pytest.fixture
def committed():
    return Path(__file__).parents[2] / "results"
