import re

import pytest
import torch


def test_its_likelihood_sums_to_one(example):
    every_image = torch.cartesian_prod(*example["PIXELS"] * [torch.tensor([0.0, 1])])
    log_p = example["NoisyOr"](causes=1).log_joint(every_image, torch.tensor([[0.0], [1]]))
    assert log_p.exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_it_comes_near_the_true_model(example):
    truth = example["true_model"]()
    images, held_out = truth.sample(2000), truth.sample(100)
    _, curve = example["train"](example["LOSSES"]["Helmholtz"], images, held_out, steps=250)
    assert curve[250] == pytest.approx(truth.log_likelihood(held_out), abs=0.5)
    assert curve[250] > curve[25] + 2


def test_the_whole_program_runs(example, capsys):
    example["main"](steps=5)
    assert len(re.findall(r"-\d+\.\d\d", capsys.readouterr().out)) == 6
    assert example["PICTURE"].stat().st_size > 5000
