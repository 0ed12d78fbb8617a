import os
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist

from spreadlab.errors import InputError
from spreadlab.runs.train import train
from spreadlab.training import devices, launch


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


def test_an_old_driver_is_one_line_and_not_a_run_on_the_cpu(monkeypatch):
    error = RuntimeError("The NVIDIA driver on your system is too old. Please update it.\nMore")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", Mock(side_effect=error))
    with pytest.raises(InputError, match=r"too old\. This PyTorch is for CUDA .* for this driver"):
        devices.choose_hardware()


def test_on_gpus_one_ranks_error_ends_it_without_waiting_for_the_others(monkeypatch, caplog):
    events = Mock()
    events.exit.side_effect = SystemExit
    for name in ("cluster_environment", "_store", "dist"):
        monkeypatch.setattr(launch, name, getattr(events, name))
    monkeypatch.setattr(os, "_exit", events.exit)
    monkeypatch.setattr("logging.shutdown", Mock())
    events.cluster_environment().global_rank.return_value = 1
    hardware = replace(devices.CPU, device=torch.device("cuda"), world_size=2)
    with pytest.raises(SystemExit), launch.process_group(hardware):
        raise dist.DistBackendError("NCCL error: unhandled system error")
    calls = [name for name, *_ in events.mock_calls]
    assert calls.index("exit") < calls.index("dist.destroy_process_group")
    assert "Rank 1 failed" in caplog.text and "unhandled system error" in caplog.text
