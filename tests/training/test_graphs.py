"""When a step is recorded and replayed, with stand-ins for CUDA. A GPU's tests check the result."""

import gc
import weakref
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch

from spreadlab.errors import SpreadlabError
from spreadlab.spread import GaussianNoise
from spreadlab.training.graphs import CapturedStep, make_optimiser, set_rate

BATCH = torch.zeros(2)


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    for name in ("Stream", "synchronize", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock())


def test_a_changed_sigma_is_not_frozen_in_the_graph():
    noise = GaussianNoise(1.0)
    step = CapturedStep(lambda batch: noise.sigma, lambda: [noise])
    assert ([step(BATCH) for _ in range(6)], step.replays) == (6 * [1], 3)
    noise.sigma = 0.5
    assert ([step(BATCH) for _ in range(6)], step.replays) == (6 * [0.5], 6)


def test_an_earlier_jobs_garbage_is_collected_before_recording(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    earlier = GaussianNoise(1.0)
    vars(earlier)["cycle"], alive = earlier, weakref.ref(earlier)
    del earlier
    step = CapturedStep(lambda batch: alive() is not None, tuple)
    assert [step(BATCH) for _ in range(4)] == [True, True, True, False]


def test_a_failure_to_record_names_the_key():
    step = CapturedStep(Mock(side_effect=[0, 0, 0, RuntimeError("not permitted\nDetails")]), tuple)
    with pytest.raises(SpreadlabError, match=r"\(not permitted\)\. Set trainer\.capture=false"):
        for _ in range(4):
            step(BATCH)


def test_on_a_gpu_every_groups_rate_is_a_tensor_that_changes_in_place():
    class OnGPU(torch.nn.Parameter):
        is_cuda = True

    def factory(parameters, lr, capturable):
        rates = [lr, lr / 2, 0.001]
        return torch.optim.SGD(
            [{"params": [p], "lr": rate} for p, rate in zip(parameters, rates, strict=True)]
        )

    parameters = [OnGPU(torch.zeros(1)) for _ in range(3)]
    optimiser = make_optimiser(factory, parameters, 0.1, fused=False, dtype=torch.float32)
    recorded = [group["lr"] for group in optimiser.param_groups]  # what a graph would read
    set_rate(optimiser, 0.01)
    assert [float(rate) for rate in recorded] == pytest.approx([0.01, 0.005, 0.0001])
