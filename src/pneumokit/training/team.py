"""Training in several processes under torchrun. With one process, nothing here does anything.

All of them take a share of every batch and hold the same weights. Only the leader writes.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

from pneumokit.progress import log

_PATIENCE = timedelta(days=1)  # The others wait while the leader reads films, and while it exports.


def launched_size() -> int:
    """How many processes torchrun has started."""
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Work with torchrun's other processes inside the block."""
    if launched_size() == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    level = log.level
    log.setLevel(level if leads() else logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
        distributed.destroy_process_group()


def size() -> int:
    """How many processes train together."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def leads() -> bool:
    """Whether this is the process that writes."""
    return rank() == 0


def wait() -> None:
    """Return once every process has come this far, so that what the leader wrote can be read."""
    add_up(torch.zeros(1))


def average(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if size() > 1 and (listed := list(tensors)):
        flat = add_up(torch.cat([tensor.flatten() for tensor in listed]))
        means = (flat / size()).split([tensor.numel() for tensor in listed])
        for tensor, mean in zip(listed, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))


def add_up(tensor: Tensor) -> Tensor:
    """The sum of every process's `tensor`."""
    if size() > 1:
        distributed.all_reduce(tensor)
    return tensor
