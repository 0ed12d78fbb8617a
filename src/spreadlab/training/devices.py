"""Choosing the device, the precision and the compiler by what this machine has."""

import ctypes
import logging
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from spreadlab.errors import InputError, first_line, require_choice

log = logging.getLogger(__name__)

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@dataclass(frozen=True)
class Hardware:
    """Where and how a module trains. `precision` is that of the networks' layers."""

    device: torch.device
    precision: str
    compile: bool
    capture: bool = False
    world_size: int = 1

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def describe(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        return {
            "gpu": torch.cuda.get_device_name(self.device) if on_gpu else None,
            "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "threads": torch.get_num_threads(),
            "processes": self.world_size,
        }


CPU = Hardware(torch.device("cpu"), "float32", compile=False)


class CompiledFunction:
    """Calls a function through `torch.compile`, and notes whether compiled code really ran.

    Dynamo falls back to eager code without an error, for instance after eight recompilations.
    """

    def __init__(self, function: Callable[..., Any]):
        # Or PyTorch 2.11 skips its guard on `requires_grad`, and uses one phase's graph for the
        # next, whose weights then get no gradient (PyTorch issue 139476).
        torch._dynamo.config.skip_tensor_guards_with_matching_dict_tags = False
        self._call = torch.compile(
            lambda *inputs: (function(*inputs), torch.compiler.is_compiling()), dynamic=False
        )
        self.was_compiled = False

    def __call__(self, *inputs: Tensor) -> Any:
        result, self.was_compiled = self._call(*inputs)
        return result


def choose_hardware(
    accelerator: str = "auto",
    precision: str = "auto",
    compile: bool | str = "auto",
    capture: bool = True,
    world_size: int = 1,
    local_rank: int = 0,
) -> Hardware:
    require_choice("trainer.accelerator", accelerator, ("auto", "cpu", "cuda", "gpu"))
    require_choice("trainer.precision", precision, ("auto", "float32", "bfloat16"))
    require_choice("trainer.compile", str(compile).lower(), ("auto", "true", "false"))
    # Unlike `is_available`, this count includes a GPU whose driver is too old.
    on_gpu = accelerator != "cpu" and torch.cuda.device_count() > 0
    if accelerator in ("cuda", "gpu") and not on_gpu:
        raise InputError("PyTorch finds no CUDA device. Set trainer.accelerator=cpu.")
    device = _start_gpu(local_rank) if on_gpu else torch.device("cpu")

    if precision == "auto":
        precision = "bfloat16" if has_native_bfloat16(device) else "float32"
    elif precision == "bfloat16" and not has_native_bfloat16(device):
        raise InputError(
            f"This {device.type} device would emulate bfloat16, many times slower than float32. "
            "Set trainer.precision=auto."
        )
    compile = on_gpu if compile == "auto" else str(compile).lower() == "true"
    return Hardware(device, precision, compile, capture and on_gpu and world_size == 1, world_size)


def tune_process() -> None:
    """Speed up training on a CPU. This affects the whole process, so only the commands call it."""
    torch.set_flush_denormal(True)  # Adam's moments for a dead ReLU decay into slow denormals
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each step's activations back to the system, and faults them in again.
        for option, size in {M_TRIM_THRESHOLD: 2**28, M_MMAP_THRESHOLD: 2**25}.items():
            ctypes.CDLL(None).mallopt(option, size)


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Not oneDNN's own test, which also passes on AVX-512 processors that only emulate it.
    return torch.cpu._is_avx512_bf16_supported()


def random_state(device: torch.device) -> dict[str, Tensor]:
    on_gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state()} | on_gpu


def set_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"].cpu())
    if "cuda" in state and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"].cpu(), device)


@cache
def compiler_works(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # a missing compiler, header or Triton each raise their own kind
        cause = first_line(error)
        log.warning("torch.compile does not work here, so training goes on without it: %s", cause)
        return False
    return True


def _start_gpu(local_rank: int) -> torch.device:
    device = torch.device("cuda", local_rank % torch.cuda.device_count())  # SLURM may show only one
    try:
        torch.cuda.set_device(device)
    except RuntimeError as error:
        cause = first_line(error).partition(". ")[0]
        raise InputError(
            f"The GPU cannot be started: {cause}. This PyTorch is for CUDA {torch.version.cuda}: "
            "install one for this driver (docs/installing.md), or set trainer.accelerator=cpu."
        ) from None
    return device
