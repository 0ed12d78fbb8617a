import pytest
import torch

from spreadlab.errors import InputError
from spreadlab.runs.train import train
from spreadlab.training import devices


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert devices.choose_hardware("cpu").precision == expected


def test_emulated_bfloat16_is_refused(monkeypatch):
    monkeypatch.setattr(devices, "has_native_bfloat16", lambda _: False)
    with pytest.raises(InputError, match="emulate"):
        devices.choose_hardware("cpu", "bfloat16")


def test_a_bfloat16_run_is_recorded_and_close_to_float32(tiny, monkeypatch):
    monkeypatch.setattr(devices, "has_native_bfloat16", lambda _: True)
    exact, mixed = (
        train(tiny("celeba_learned_spread", f"trainer.precision={precision}")).record
        for precision in ("float32", "auto")
    )
    assert mixed["provenance"]["precision"] == "bfloat16"
    assert mixed["metrics"]["loss"] != exact["metrics"]["loss"]
    assert mixed["metrics"]["loss"] == pytest.approx(exact["metrics"]["loss"], rel=0.02)
