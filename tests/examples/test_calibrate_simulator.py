import re
from pathlib import Path

import pytest


def test_the_program_recovers_the_true_parameters(example):
    contacts, variation, recoveries = example["main"]().tolist()
    assert [contacts, recoveries] == pytest.approx([1.3, 0.5], rel=0.03)
    assert variation == pytest.approx(0.15, rel=0.15)
    assert example["PICTURE"].stat().st_size > 5000


def test_the_readmes_five_lines_calibrate_it_too(example):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    names = example | {"data": example["simulate"](example["TRUTH"], 128)}
    names["logs"] = example["START"].log().requires_grad_()
    exec(re.findall(r"```python\n(.*?)```", readme, re.S)[0], names)
    assert names["logs"].exp().tolist() == pytest.approx([1.3, 0.15, 0.5], rel=0.3)
