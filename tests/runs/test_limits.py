from pathlib import Path

import pytest
import torch

from spreadlab.commands.errors import reporting_errors
from spreadlab.errors import InputError
from spreadlab.runs.checks import LIMITS, UNLIMITED, limit_of, require_within_limits
from spreadlab.runs.config import as_dict, compose
from spreadlab.runs.record import flatten
from spreadlab.runs.train import plan_job

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnist_vae model.width=1000000", r"model\.width is 1000000\. Set it to at most 65536"),
        ("mnist_vae schedule.epochs=1000000000", r"schedule\.epochs is 1000000000"),
        ("mnist_best sampler.components=1000000000", r"sampler\.components is 1000000000"),
        ("mnist_vae fid.samples=1000000000", r"fid\.samples is 1000000000"),
        ("sbn_vimco model.latents=[5,1000000000]", r"model\.latents has 1000000000"),
        ("mnist_vae model.width=60000", r"The model would have 14,\d+,\d+,\d+ weights"),
        ("celeba_vae model.width=4096", "The model would have"),
        ("celeba_best model.width=4096", "The model would have"),
        ("sbn_vimco model.hidden=[50000,50000]", "The model would have"),
        ("mnist_best model.latent_dim=9000", "The sampler would have"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_before_it_is_built(arguments, message):
    with pytest.raises(InputError, match=message):
        plan_job(compose(f"experiment={arguments}".split()))


@pytest.mark.parametrize("experiment", ["celeba_best", "sbn_vimco", "ica_spread_em"])
def test_every_count_has_a_limit_well_above_the_papers_value(experiment):
    settings = flatten(as_dict(compose([f"experiment={experiment}"])))
    for key in (key for key, value in settings.items() if type(value) is int and limit_of(key)):
        assert limit_of(key) >= 10 * settings[key]
        with pytest.raises(InputError, match=key):
            require_within_limits({key: 10**9}, settings)


def test_never_and_all_may_be_written_as_a_large_number():
    keys = "schedule.decay_steps checkpoint.every_epochs fid.references sampler.images seed"
    cfg = compose(["experiment=mnist_best", *(f"{key}=1000000000" for key in keys.split())])
    assert plan_job(cfg).cfg.sampler.images == 10**9


def test_running_out_of_memory_is_one_line():
    with pytest.raises(SystemExit, match="not enough memory"), reporting_errors():
        torch.empty(2**60, dtype=torch.uint8)


def test_the_docs_state_each_limit():
    lines = PAGE.read_text().splitlines()
    for limit, ends in (LIMITS | {0: UNLIMITED}).items():
        (row,) = (
            line for line in lines if line.startswith(f"| {f'{limit:,}' if limit else 'None'} |")
        )
        assert [end for end in ends if f"`{end}`" not in row] == []
