"""`encode`, `reconstruct` and `log_likelihood` on a loaded run."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch import nn

import spreadlab
from spreadlab.delta_vae import Autoencoder, DeltaVAE, ElboObjective
from spreadlab.delta_vae.experiment import DeltaVAEExperiment
from spreadlab.delta_vae.inference import DeltaVAEInference
from spreadlab.errors import InputError
from spreadlab.runs.loading import Run
from spreadlab.spread import GaussianNoise, IdentityMap
from spreadlab.vimco import SigmoidBeliefNet

STORED = Path(__file__).parent / "483e917"
SIGMA = 0.2


def run_of(model, family="vimco.experiment.BeliefNetExperiment"):
    record = {"experiment": "other", "settings": {"family": f"spreadlab.{family}"}}
    return Run(record, Path(), True, False, model)


def stored(family):
    return spreadlab.load(STORED / family / "finished")


def digits(count):
    return (torch.rand(count, 1, 28, 28) < 0.2).float()


class LinearGaussian(Autoencoder):
    """x = Wz + ½. q has the posterior's mean plus `shift`, and too wide a variance."""

    def __init__(self, shift):
        super().__init__(nn.Flatten(), 4, nn.Identity(), latent_dim=2)
        self.w, self.shift = torch.tensor([[0.3, 0], [0.2, 0.1], [0, -0.25], [0.1, 0.1]]), shift
        self.posterior = SIGMA**2 * (self.w.T @ self.w + SIGMA**2 * torch.eye(2)).inverse()

    def encode(self, images):
        mean = (images.flatten(1) - 0.5) @ self.w @ self.posterior / SIGMA**2 + self.shift
        return mean, (2 * self.posterior.diag()).log().expand_as(mean)

    def decode(self, codes):
        return (codes @ self.w.T + 0.5).view(-1, 1, 2, 2)


def linear_run(monkeypatch, shift):
    vae = DeltaVAE(LinearGaussian(shift), GaussianNoise(SIGMA), IdentityMap(), ElboObjective())
    monkeypatch.setattr(DeltaVAEExperiment, "reopen", lambda run: DeltaVAEInference(vae))
    monkeypatch.setattr("spreadlab.delta_vae.inference.NOISE_DRAWS", 400)
    return run_of(vae.model, "delta_vae.experiment.DeltaVAEExperiment")


def test_the_spread_likelihood_of_a_linear_gaussian_model(monkeypatch):
    run, images = linear_run(monkeypatch, shift=0.5), torch.rand(4, 1, 2, 2)
    covariance = (run.model.w @ run.model.w.T).numpy() + SIGMA**2 * np.eye(4)
    at_x = multivariate_normal(np.full(4, 0.5), covariance).logpdf(images.flatten(1))
    expected = at_x - SIGMA**2 / 2 * np.trace(np.linalg.inv(covariance))
    assert run.log_likelihood(images, samples=150).numpy() == pytest.approx(expected, abs=0.25)
    assert (run.log_likelihood(images, samples=1).numpy() - expected).mean() < -0.5


def test_the_code_and_reconstruction_of_a_linear_gaussian_model(monkeypatch):
    run, images = linear_run(monkeypatch, shift=0), torch.rand(4, 1, 2, 2)
    w = run.model.w
    codes = (images.flatten(1) - 0.5) @ (w @ w.T + SIGMA**2 * torch.eye(4)).inverse() @ w
    torch.testing.assert_close(run.encode(images), codes, atol=0.07, rtol=0)
    torch.testing.assert_close(run.reconstruct(images), run.model.decode(codes), atol=0.03, rtol=0)


def test_one_sample_gives_the_bound_of_a_stored_run():
    run, images = stored("delta_vae"), digits(1)
    with torch.no_grad():
        bounds = DeltaVAEExperiment.reopen(run).vae.spread_bound(images.repeat(400, 1, 1, 1))
    found = np.mean([run.log_likelihood(images, 1, seed).item() for seed in range(3)])
    assert found == pytest.approx(bounds.mean().item(), abs=bounds.std().item() / 2)


@pytest.mark.parametrize("latents", [[3], [2, 2]])
def test_a_belief_net_agrees_with_enumeration(latents, monkeypatch):
    monkeypatch.setattr("spreadlab.vimco.evaluation.DRAWS", 20_000)
    net = SigmoidBeliefNet((1, 2, 2), latents, hidden=[]).requires_grad_(False)
    for parameter in net.parameters():
        parameter.normal_()
    states = [torch.tensor(list(product([0.0, 1.0], repeat=size))) for size in (4, *latents)]

    def table(logits, values):
        """p(value | row of logits): (rows, values)."""
        return torch.distributions.Bernoulli(logits=logits).log_prob(values).sum(-1).exp()

    marginal = table(net.prior_logits[None, None], states[-1])
    for level in reversed(range(len(latents))):
        marginal = marginal @ table(net.decoder[level](states[level + 1][:, None]), states[level])
    q = [table(layer(states[i][:, None]), states[i + 1]) for i, layer in enumerate(net.proposal)]
    top = q[0] @ q[1] if len(q) == 2 else q[0]
    decoded = q[0] @ net.decoder[0](states[1][:, None])[:, 0].sigmoid()

    run, images = run_of(net), states[0].view(16, 1, 2, 2)
    for found, expected, tolerance in [
        (run.log_likelihood(images, samples=30_001), marginal[0].log(), 0.15),
        (run.encode(images), top @ states[-1], 0.02),
        (run.reconstruct(images).flatten(1), decoded, 0.02),
    ]:
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("family", ["delta_vae", "belief_net"])
def test_a_result_depends_only_on_the_image_and_the_seed(family, monkeypatch):
    monkeypatch.setattr("spreadlab.delta_vae.inference.ENTROPY_DRAWS", 100)
    run, images = stored(family), digits(3)
    as_bytes = (255 * images).byte().permute(0, 2, 3, 1).numpy()
    state = torch.get_rng_state()
    for method in (run.encode, run.reconstruct, lambda x: run.log_likelihood(x, samples=2)):
        found = method(images)
        assert not found.requires_grad
        assert torch.equal(method(as_bytes[:0:-1]), found[[2, 1]])
        assert torch.equal(method(images[:1, 0].bool()), found[:1])
    assert not torch.equal(run.log_likelihood(images, samples=2, seed=1), found)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (torch.ones(2, 2), {}, r"shape \(2, 2\), but the model takes \(N, 1, 2, 2\)"),
        (torch.ones(0, 1, 2, 2), {}, "N at least 1"),
        (torch.full((1, 1, 2, 2), 255.0), {}, "run from 255 to 255"),
        (torch.full((1, 1, 2, 2), torch.nan), {}, "run from nan"),
        (torch.full((1, 1, 2, 2), 0.5), {}, "binary"),
        ("photo.png", {}, "array of numbers"),
        (torch.ones(1, 1, 2, 2), {"samples": 0}, "samples is 0"),
        (torch.ones(1, 1, 2, 2), {"samples": 10**9}, "at most 10,000,000"),
        (torch.ones(1, 1, 2, 2), {"seed": -1}, "seed is -1"),
    ],
)
def test_wrong_input_is_named(images, options, message):
    with pytest.raises(InputError, match=message):
        run_of(SigmoidBeliefNet((1, 2, 2), [2], [])).log_likelihood(images, **options)


def test_a_run_that_is_not_of_images_says_so():
    with pytest.raises(InputError, match="not a model of images"):
        run_of(nn.Linear(2, 2), "ica.experiment.EMExperiment").encode(torch.ones(1, 2))


@pytest.mark.parametrize("family", ["delta_vae", "flow", "belief_net"])
def test_a_released_run_gives_the_codes_that_it_gave_then(family):
    folder = STORED.with_name("d37e33f") / family
    codes = spreadlab.load(folder / "finished").encode(np.load(folder / "samples.npy") > 0.5)
    np.testing.assert_allclose(codes, np.load(folder / "codes.npy"), atol=1e-5)


def test_an_images_code_does_not_depend_on_its_place_in_a_long_list():
    run, images = spreadlab.load(STORED.with_name("d37e33f") / "delta_vae/finished"), digits(70)
    order = torch.randperm(70)
    assert torch.equal(run.encode(images[order]), run.encode(images)[order])
