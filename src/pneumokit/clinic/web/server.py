"""Running the web application."""

import socket
from contextlib import closing, suppress
from pathlib import Path

import uvicorn

from pneumokit.clinic.addresses import is_loopback
from pneumokit.clinic.web.app import make_app
from pneumokit.clinic.web.feedback import Feedback
from pneumokit.clinic.web.guard import Access
from pneumokit.errors import UsageError
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import notice
from pneumokit.progress import log


def run_server(
    model: Model,
    access: Access,
    port: int,
    database: Path,
    certificate: Path | None = None,
    key: Path | None = None,
) -> None:
    """Serve until interrupted. Port 0 takes any free one."""
    if key and not certificate:
        raise UsageError("HTTPS needs --tls-cert as well as --tls-key.")
    with closing(Feedback(database)) as feedback:
        config = uvicorn.Config(
            make_app(model, feedback, access),
            log_level="error",
            access_log=False,
            proxy_headers=False,
            ws="none",
            ssl_certfile=certificate,
            ssl_keyfile=key,
            timeout_graceful_shutdown=5,
        )
        try:
            config.load()
        except OSError as error:
            raise UsageError(f"The TLS files cannot be used: {error}") from error
        six = ":" in access.host
        try:
            family = socket.AF_INET6 if six else socket.AF_INET
            listener = socket.create_server((access.host, port), family=family)
        except OSError as error:
            raise UsageError(f"Cannot listen on {access.host}:{port}: {error.strerror}.") from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = f"[{access.host}]" if six else access.host
        address = f"{host}:{listener.getsockname()[1]}"
        link = f"{'https' if certificate else 'http'}://{address}"
        if not access.token:
            link += f"/#token={access.link_token}"  # Browsers never send a fragment.
        log.info("The viewer is at %s\nListening on %s.", link, address)
        log.info("Feedback: %s\n%s", database, notice(model.classes))
        if not (certificate or is_loopback(access.host)):
            log.info("Warning: without --tls-cert, films and the token cross the network in clear.")
        with listener, suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
