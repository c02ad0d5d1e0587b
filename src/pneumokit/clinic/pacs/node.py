"""The DICOM node: a Storage SCP, workers that score, and a Storage SCU, kept going together."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from pneumokit.clinic.pacs.health import Health
from pneumokit.clinic.pacs.ledger import Ledger
from pneumokit.clinic.pacs.queue import ScoringQueue
from pneumokit.clinic.pacs.retention import expire_slices
from pneumokit.clinic.pacs.scoring import Scorer
from pneumokit.clinic.pacs.settings import Settings
from pneumokit.clinic.pacs.spool import Spool, job_of, usable_folder, waiting
from pneumokit.clinic.pacs.storage_scp import StorageScp
from pneumokit.clinic.pacs.storage_scu import StorageScu
from pneumokit.inference.model import Model
from pneumokit.parallel import usable_cores

_RETRY_SECONDS = 10
_WATCH_SECONDS = 5


@contextmanager
def running_node(
    model: Model, settings: Settings, on_result: Callable[[dict[str, Any]], object] = lambda _: None
) -> Iterator[int]:
    """Listen until the block ends, and yield the port. Workers call `on_result(record)`."""
    spool, peer = Spool(settings.folder), settings.destination
    with ExitStack() as stack:
        with usable_folder(spool.folder):
            stack.callback(spool.claim().release)
            setup = f"{model.file.sha256[:16]} {'sent' if peer else 'silent'}"
            ledger = stack.enter_context(closing(Ledger(spool.folder, setup)))
            ledger.save_notes({})
            queue = ScoringQueue(settings.quiet_seconds, waiting(spool.incoming), spool.suspects())
        health = Health(spool, ledger, settings.quiet_seconds)
        health.beat()
        scu = StorageScu(peer, settings, spool, health) if peer else None
        threads: list[threading.Thread] = []
        stopped = threading.Event()

        def start(work: Callable[[], None], stop: Callable[[], None]) -> None:
            (thread := threading.Thread(target=work, daemon=True)).start()
            threads.append(thread)
            stack.callback(thread.join)
            stack.callback(stop)

        def watch() -> None:
            while not stopped.is_set():
                if not all(thread.is_alive() for thread in threads):
                    health.report("workers", "a worker has died; restart the node")
                try:
                    expire_slices(spool, queue, settings.keep_hours)
                    health.report("retention", None)
                except OSError as error:
                    health.report("retention", f"kept slices cannot be deleted: {error.strerror}")
                health.beat()
                stopped.wait(_WATCH_SECONDS)

        if scu:
            start(scu.run, scu.stop)
        scorer = Scorer(model, spool, ledger, health, scu, on_result)
        for _ in range(usable_cores()):
            start(partial(_work, scorer, queue), queue.close)
        start(watch, stopped.set)
        yield stack.enter_context(StorageScp(settings, spool, queue, health).listening())


def _work(scorer: Scorer, queue: ScoringQueue) -> None:
    while (names := queue.take()) is not None:
        try:
            scorer.score_job(names)
            scorer.health.report("scoring", None)
        except Exception as error:  # Such as a full disk. The images stay, and are tried again.
            for name in names:
                queue.add(name, _RETRY_SECONDS)
            is_plain = isinstance(error, OSError | sqlite3.Error)
            cause = str(error) if is_plain else type(error).__name__
            scorer.health.report("scoring", f"a result cannot be stored yet ({cause})")
        finally:
            queue.done(job_of(names[0]))
