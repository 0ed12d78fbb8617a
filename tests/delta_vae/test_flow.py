import math
import signal

import pytest
import torch

import spreadlab
from spreadlab.delta_vae import FlowSampler, PriorSampler
from spreadlab.errors import InputError
from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted

FLOW = ["sampler.width=32", "sampler.depth=1", "sampler.epochs=3", "sampler.steps_per_epoch=20"]


def test_an_untrained_flow_is_the_prior():
    codes = FlowSampler(6, channels=2, width=32).codes(5, seed=3)
    torch.testing.assert_close(codes, PriorSampler(6).codes(5, seed=3), rtol=0, atol=1e-6)


def test_the_exact_velocity_of_a_gaussian_is_integrated_to_that_gaussian(monkeypatch):
    mean, deviation = 1.5, 0.5

    def exact(points, times):
        cos, sin = times.cos(), times.sin()
        standard = (points - mean * cos) / (deviation**2 * cos**2 + sin**2)
        return sin * cos * (1 - deviation**2) * standard - mean * sin

    flow = FlowSampler(3, width=32)
    monkeypatch.setattr(flow.velocity, "forward", exact)
    expected = mean + deviation * PriorSampler(3).codes(20)
    torch.testing.assert_close(flow.codes(20), expected, rtol=0, atol=0.02)

    # That velocity is also the one that the loss prefers.
    codes, losses = mean + deviation * torch.randn(20_000, 3), []
    for factor in (0.9, 1, 1.1):
        monkeypatch.setattr(flow.velocity, "forward", lambda *a, k=factor: k * exact(*a))
        torch.manual_seed(1)
        losses.append(flow.loss(codes).mean())
    assert losses[1] < min(losses[0], losses[2])


@pytest.mark.parametrize("channels", [None, 1], ids=["vector", "two positions"])
def test_a_fitted_flow_has_the_codes_mean_and_covariance(channels):
    mean, factor = torch.tensor([1.0, -1.0]), torch.tensor([[1.0, 0.0], [0.8, 0.3]])
    flow = FlowSampler(2, channels, 32, 1, 1, 400, batch_size=128, learning_rate=5e-3)
    flow.fit(lambda _: mean + torch.randn(5000, 2) @ factor.T, seed=0)
    codes = flow.codes(2000).float()
    torch.testing.assert_close(codes.mean(dim=0), mean, rtol=0, atol=0.1)
    torch.testing.assert_close(codes.T.cov(), factor @ factor.T, rtol=0, atol=0.12)


@pytest.mark.parametrize("wrong", ["sampler.width=50", "sampler.channels=3", "sampler.epochs=0"])
def test_a_bad_setting_is_named_before_the_networks_train(tiny, wrong, tmp_path):
    with pytest.raises(InputError, match=f"{wrong.replace('=', ' is ')}"):
        train(tiny("mnist_laplace", "sampler=flow", wrong))
    assert not (tmp_path / "runs").exists()


def test_a_flow_shows_progress_and_resumes_to_the_same_samples(tiny, before_step, caplog):
    def run(folder):
        return train(tiny("mnist_laplace", "sampler=flow", *FLOW, f"run_dir={folder}"))

    caplog.set_level("INFO", "spreadlab")
    unbroken = run("unbroken")
    assert "flow: epoch 3/3, train_loss" in caplog.text
    before_step[27] = lambda _: signal.raise_signal(signal.SIGTERM)  # the networks stop at 15
    with pytest.raises(Interrupted, match="step 28"):
        run("broken")
    before_step[5] = lambda _: pytest.fail("A finished step was taken again.")
    assert run("broken").record["metrics"] == unbroken.record["metrics"]
    first, second = (spreadlab.load(folder) for folder in ("unbroken", "broken"))
    assert torch.equal(first.sample(4), second.sample(4))
    assert not torch.allclose(first.sample(4), first.model.sample(4))
    assert math.isfinite(unbroken.record["provenance"]["sampler_seconds"])
