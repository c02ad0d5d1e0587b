"""Training in several processes under torchrun. With one process, nothing here does anything.

Rank zero runs the whole of `train`. The other ranks only wait for it to send them a loop to share.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn

from pneumokit.progress import log

_TIMEOUT = timedelta(days=1)  # The others wait while rank zero reads films, and while it exports.


@contextmanager
def process_group() -> Iterator[bool]:
    """True on rank zero. Any other rank works for it until its block ends, then gets False."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield True
        return
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, timeout=_TIMEOUT)
    try:
        if rank() == 0:
            yield True
            _broadcast(None)
        else:
            log.setLevel(logging.WARNING)
            while job := _broadcast(None):
                job()
            yield False
    finally:
        distributed.destroy_process_group()


def on_every_rank(job: Callable[[], Any]) -> Any:
    """Run `job`, which must pickle, here and in the other processes at once."""
    if world_size() > 1:
        _broadcast(job)
    return job()


def world_size() -> int:
    """How many processes train together."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def synchronised(module: nn.Module) -> nn.Module:
    """`module`, with its gradients averaged over the processes."""
    if world_size() == 1:
        return module
    # Many backbones keep layers of a classifier that we do not use.
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def summed(tensor: Tensor) -> Tensor:
    """The sum of every process's `tensor`."""
    if world_size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def _broadcast(job: Callable[[], Any] | None) -> Callable[[], Any] | None:
    jobs = [job]
    distributed.broadcast_object_list(jobs, device=torch.device("cpu"))
    return jobs[0]
