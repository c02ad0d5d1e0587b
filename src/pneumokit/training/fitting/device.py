"""Where training runs, and how to make it fast there."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pneumokit.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def choose_device(name: str) -> torch.device:
    """The named device or, for `auto`, CUDA before Apple silicon before the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"The device {name!r} is not available. Try --set device=auto.") from error
    return device


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but gives batch normalisation wrong gradients on Apple silicon."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether mixed precision helps. Emulated, it is slower than full precision."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Private, but the lowest PyTorch that we allow has no public way to ask.
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning each step's buffers to the system and faulting them in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        # Where glibc's own tuning would have settled. Any call to mallopt switches that off.
        libc.mallopt(_M_MMAP_MAX, 2**16)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
