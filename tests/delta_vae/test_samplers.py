import pytest
import torch

import spreadlab
from spreadlab.delta_vae import MixtureSampler, MLPAutoencoder, PriorSampler
from spreadlab.delta_vae.module import WeightAverage
from spreadlab.errors import InputError
from spreadlab.runs.building import build
from spreadlab.runs.config import compose, options_of
from spreadlab.runs.train import train

SHEAR = torch.tensor([[1.0, 0.0], [0.8, 0.3]]).double()


def fitted(codes, components):
    sampler = MixtureSampler(codes.shape[1], components)
    sampler.fit(lambda limit: codes, seed=0)
    return sampler


def test_a_mixture_recovers_weights_means_and_covariances():
    normal = torch.randn(20_000, 2).double()
    codes = torch.cat([normal[:5000] @ SHEAR.T + 10, 0.5 * normal[5000:] - 10])
    draws = fitted(codes, 2).codes(40_000)
    upper, lower = draws[draws[:, 0] > 0], draws[draws[:, 0] < 0]
    assert len(upper) / len(draws) == pytest.approx(0.25, abs=0.01)
    assert upper.mean(dim=0).tolist() == pytest.approx([10, 10], abs=0.05)
    torch.testing.assert_close(upper.T.cov(), SHEAR @ SHEAR.T, atol=0.05, rtol=0)
    torch.testing.assert_close(lower.T.cov(), 0.25 * torch.eye(2).double(), atol=0.02, rtol=0)


def test_few_codes_get_few_components_and_are_not_handed_back():
    codes = torch.randn(30, 8).double()
    sampler = fitted(codes, 50)
    assert sampler.weights.count_nonzero() == 1
    assert torch.cdist(sampler.codes(200), codes).min() > 0.3


def test_more_codes_only_add_to_fewer():
    sampler = fitted(torch.randn(500, 3), 4)
    torch.testing.assert_close(sampler.codes(50, seed=3)[:7], sampler.codes(7, seed=3))


def test_the_prior_sampler_draws_what_the_model_does():
    model = MLPAutoencoder((1, 4, 4), latent_dim=3, width=5)
    assert torch.equal(PriorSampler(3).sample(model, 9, seed=2), model.sample(9, seed=2))


@pytest.mark.parametrize("experiment", ["mnist_learned_covariance", "celeba_vae"])
def test_a_sampler_fits_any_experiment_and_changes_no_weight(tiny, experiment):
    plain, mixed = (
        spreadlab.load(train(tiny(experiment, f"sampler={name}")).folder)
        for name in ("prior", "mixture")
    )
    assert plain.sampler is None
    assert torch.equal(mixed.model.sample(4), plain.sample(4))
    with torch.no_grad():
        expected = mixed.model.decode(mixed.sampler.codes(4).float())
    torch.testing.assert_close(mixed.sample(4), expected)
    assert not torch.equal(mixed.sample(4), plain.sample(4))


@pytest.mark.parametrize("power", [0, 1, 7.5])
def test_the_average_weights_each_step_by_its_share_of_a_power(power):
    model = MLPAutoencoder((1, 2, 2), latent_dim=1, width=1)
    average, values = WeightAverage(model, power), torch.randn(20)
    for step, value in enumerate(values, start=1):
        for parameter in model.parameters():
            parameter.data.fill_(value)
        average.update(model, step)
    shares = (torch.arange(21) / 20).pow(power + 1).diff()
    for parameter in average.model.parameters():
        torch.testing.assert_close(parameter, torch.full_like(parameter, shares @ values))


def test_averaging_changes_what_is_loaded_and_not_what_is_trained(tiny, last_checkpoint):
    plain, averaged = (train(tiny("celeba_vae", f"averaging.power={p}")) for p in ("null", 0))
    trained, both = (last_checkpoint(run.folder)["state_dict"] for run in (plain, averaged))
    torch.testing.assert_close(
        {name: both[name] for name in trained}, dict(trained), rtol=0, atol=0
    )
    name = "decoder.0.weight"
    loaded = spreadlab.load(averaged.folder).model.get_parameter(name)
    assert torch.equal(loaded, both[f"average.model.{name}"])
    assert not torch.equal(loaded, trained[f"vae.model.{name}"])


def test_a_noise_that_cannot_follow_the_map_names_the_remedy(tiny):
    settings = ["map=contrast"]
    with pytest.raises(InputError, match=r"spread\.shape .* Set it to \[2, 28, 28\]"):
        train(tiny("mnist_learned_covariance", *settings))
    run = train(tiny("mnist_learned_covariance", *settings, "spread.shape=[2,28,28]"))
    assert run.record["metrics"]["covariance_norm"] > 0


@pytest.mark.parametrize("experiment", ["mnist_best", "celeba_best"])
def test_a_best_recipe_takes_any_map_and_sampler(experiment):
    for group, more in {"map": {}, "sampler": {"latent_dim": 4}}.items():
        for name in options_of(group):
            cfg = compose([f"experiment={experiment}", f"{group}={name}"])
            assert cfg[group]._target_.endswith(type(build(cfg[group], **more)).__name__)
