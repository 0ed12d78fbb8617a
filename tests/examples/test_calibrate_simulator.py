import pytest


def test_the_program_recovers_the_true_parameters(example):
    contacts, variation, recoveries = example["main"]().tolist()
    assert [contacts, recoveries] == pytest.approx([1.3, 0.5], rel=0.03)
    assert variation == pytest.approx(0.15, rel=0.15)
    assert example["PICTURE"].stat().st_size > 5000
