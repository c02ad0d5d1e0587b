"""The commands that run a server: the web viewer and the DICOM node."""

import json
import signal
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import pneumokit
from pneumokit.cli.options import ModelPath
from pneumokit.cli.terminal import say
from pneumokit.progress import log

Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]
Certificate = Annotated[
    Path | None,
    Option("--tls-cert", metavar="FILE", help="Listen with TLS, under this certificate."),
]
Key = Annotated[Path | None, Option("--tls-key", metavar="FILE", help="The certificate's key.")]


def serve(
    port: Port = 8000,
    model: ModelPath = None,
    host: Annotated[
        str, Option(help="Where to listen. Beyond loopback, a token is needed.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(
            envvar="PNEUMOKIT_TOKEN",
            help="A secret of 16 characters or more that every call needs. Without one, only "
            "feedback needs a token, which is in the printed link.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(metavar="HOSTNAME", help="A name under which people reach this server. Repeatable."),
    ] = None,
    feedback: Annotated[
        Path | None,
        Option(metavar="FILE", help="The feedback database. Default: in your data folder."),
    ] = None,
    max_upload: Annotated[
        int, Option(min=1, metavar="MIB", help="The limit of one request.")
    ] = 512,
    tls_cert: Certificate = None,
    tls_key: Key = None,
) -> None:
    """Start the web viewer and its API."""
    from pneumokit.clinic.storage import default_place
    from pneumokit.clinic.web.guard import Access
    from pneumokit.clinic.web.server import run_server

    access = Access(host, token, tuple(name or ()), max_upload * 2**20)
    database = feedback or default_place("feedback.sqlite")
    run_server(pneumokit.load_model(model), access, port, database, tls_cert, tls_key)


def pacs(
    send_to: Annotated[
        str | None,
        Option(metavar="TITLE@HOST:PORT", help="The PACS. Without it, results are only logged."),
    ] = None,
    model: ModelPath = None,
    title: Annotated[str, Option(help="This node's AE title.")] = "PNEUMOKIT",
    host: Annotated[
        str, Option(help="Where to listen. Beyond loopback, --allow is needed.")
    ] = "127.0.0.1",
    port: Port = 11112,
    allow: Annotated[
        list[str] | None,
        Option(metavar="TITLE@ADDRESS", help="Who may send; the title is optional. Repeatable."),
    ] = None,
    folder: Annotated[
        Path | None,
        Option(metavar="DIR", help="For the spool and the results. Default: in your data folder."),
    ] = None,
    quiet: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Score a CT study after this long idle.")
    ] = 30,
    keep: Annotated[
        float, Option(min=0, metavar="HOURS", help="Keep CT slices this long, for late ones.")
    ] = 24,
    tls_cert: Certificate = None,
    tls_key: Key = None,
    tls_ca: Annotated[
        Path | None, Option(metavar="FILE", help="Trust only peers that this authority signed.")
    ] = None,
    send_tls: Annotated[bool, Option("--send-tls", help="Send over TLS too.")] = False,
    status: Annotated[bool, Option("--status", help="Print a node's health and queue.")] = False,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write a node's results by study, as CSV.")
    ] = None,
) -> None:
    """Run a DICOM node that scores films and CT for a PACS."""
    from pneumokit.clinic.pacs.health import status_of
    from pneumokit.clinic.pacs.ledger import Ledger
    from pneumokit.clinic.pacs.settings import Caller, Peer, Settings, Tls
    from pneumokit.clinic.pacs.spool import Spool, usable_folder
    from pneumokit.clinic.storage import default_place

    folder = folder or default_place("pacs")
    if status or export:
        with usable_folder(folder):
            health = status_of(Spool(folder))
        if export:
            with closing(Ledger(folder)) as ledger:
                ledger.export(export)
        if status:
            say(json.dumps(health))
        raise Exit(1 if status and not health["healthy"] else 0)

    from pneumokit.clinic.pacs.node import running_node
    from pneumokit.inference.prediction import notice

    callers = tuple(map(Caller.from_text, allow or ()))
    destination = Peer.from_text(send_to) if send_to else None
    tls = Tls(tls_cert, tls_key, tls_ca)
    settings = Settings(folder, title, host, port, callers, destination, tls, send_tls, quiet, keep)
    loaded = pneumokit.load_model(model)
    printing = threading.Lock()

    def print_result(result: dict[str, Any]) -> None:
        with printing:
            say(json.dumps(result))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):  # Films keep coming when the terminal has closed.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with suppress(KeyboardInterrupt), running_node(loaded, settings, print_result) as bound:
        mode = f"Results go to {send_to}." if send_to else "Silent mode: nothing is sent."
        log.info("%s listens on %s:%d. %s", title, host, bound, mode)
        log.info("Folder: %s\n%s", folder, notice(loaded.classes))
        while True:
            time.sleep(1)  # On Windows, Ctrl-C cannot interrupt a wait on an event.
