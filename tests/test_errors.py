import json

import numpy as np
import pytest
import torch

import spreadlab
from spreadlab.delta_vae import MixtureSampler, MLPAutoencoder
from spreadlab.errors import ArgumentError, require_count, require_fraction, require_positive
from spreadlab.parts import describe
from spreadlab.spread import GaussianNoise


def results_with(whole, real):
    torch.manual_seed(0)
    run, networks = spreadlab.pretrained("mnist_best"), MLPAutoencoder((1, 4, 4), whole(3))
    digits, sampler = run.sample(whole(2), seed=whole(1)), MixtureSampler(whole(3), whole(2))
    sampler.fit(lambda _: torch.randn(200, 3), seed=whole(1))
    log_w = torch.randn(3, 4)
    return [
        digits,
        run.log_likelihood(digits[:1], samples=whole(2), seed=whole(1)),
        sampler.sample(networks, whole(2)),
        GaussianNoise(real(0.5))(digits),
        spreadlab.surrogate_loss(log_w, 0 * log_w, real(0.5), dim=whole(1), floor=real(-8)),
        torch.tensor(list(json.dumps(describe([networks, sampler])).encode())),
    ]


def test_numpys_numbers_do_what_pythons_do():
    torch.testing.assert_close(results_with(np.int64, np.float32), results_with(int, float))


@pytest.mark.parametrize("require", [require_count, require_fraction, require_positive])
@pytest.mark.parametrize("value", [True, np.True_, "1", None, np.nan, np.float32("inf"), [1]])
def test_what_is_no_finite_number_is_refused_by_name(require, value):
    with pytest.raises(ArgumentError, match=r"^size is"):
        require("size", value)
