import json
import os

import pytest
import torch

import spreadlab
from spreadlab.delta_vae import MLPAutoencoder
from spreadlab.errors import InputError
from spreadlab.runs.train import train


def edit_record(run, edit):
    edit(run.record)
    (run.folder / "result.json").write_text(json.dumps(run.record))


@pytest.mark.parametrize(
    ("experiment", "shape"), [("mnist_vae", (1, 28, 28)), ("celeba_learned_spread", (3, 64, 64))]
)
def test_a_moved_run_samples_without_its_stage_or_data(tiny, tmp_path, experiment, shape):
    folder = train(tiny(experiment)).folder.rename(tmp_path / "moved")
    for needless in ("runs", "faces"):
        (tmp_path / needless).rename(tmp_path / f"no {needless}")
    samples = spreadlab.load(str(folder)).sample(3, seed=1)
    assert samples.shape == (3, *shape)
    assert 0 <= samples.min() < samples.max() <= 1
    assert torch.equal(samples, spreadlab.load(folder).sample(3, 1))
    assert not torch.equal(samples, spreadlab.load(folder).sample(3))


def test_an_unfinished_or_newer_run_is_named(tiny, tmp_path):
    with pytest.raises(InputError, match="not a finished run"):
        spreadlab.load(tmp_path)
    run = train(tiny("mnist_vae"))
    edit_record(run, lambda record: record.update(format=2))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        spreadlab.load(run.folder)


def test_a_record_can_name_only_the_projects_networks(tiny):
    run = train(tiny("mnist_vae"))
    for target in ("os.mkdir", "spreadlab.files.os.mkdir", "spreadlab.files.write_text"):
        edit_record(run, lambda record, t=target: record["settings"]["model"].update(_target_=t))
        with pytest.raises(InputError, match="not one of spreadlab's networks"):
            spreadlab.load(run.folder)
    assert spreadlab.load(run.folder, MLPAutoencoder).sample(1).shape == (1, 1, 28, 28)


def test_a_checkpoint_is_never_unpickled_as_code(tiny, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    run = train(tiny("mnist_vae"))
    torch.save({"format": 1, "model": MakesAFolder()}, run.folder / run.record["checkpoint"])
    with pytest.raises(InputError, match="not a checkpoint"):
        spreadlab.load(run.folder)
    assert not (tmp_path / "made").exists()
