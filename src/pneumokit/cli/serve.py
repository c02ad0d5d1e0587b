"""`pneumokit serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pneumokit.cli.options import Certificate, Key, ModelPath, Port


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
    from pneumokit.inference.model import load_model

    access = Access(host, token, tuple(name or ()), max_upload * 2**20)
    database = feedback or default_place("feedback.sqlite")
    run_server(load_model(model), access, port, database, certificate=tls_cert, key=tls_key)
