"""Running the server."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from meaformer.lib.core.errors import InputError
from meaformer.main import MeaFormerApp
from meaformer.server.api import create_api

APP_FOLDER = Path(__file__).parents[1]
SHUTDOWN_S = 10


def serve(
    studies: str,
    conf: dict[str, str],
    host: str = "127.0.0.1",
    port: int = 8000,
    tls: tuple[Path | None, Path | None] = (None, None),
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve until stopped. `on_ready` gets the address once connections are taken."""
    app = MeaFormerApp(str(APP_FOLDER), studies, conf)
    app.site.settings.check_reachable_at(host)
    # The access log would hold patients' ids.
    config = uvicorn.Config(
        create_api(app),
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        ssl_certfile=tls[0],
        ssl_keyfile=tls[1],
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    config.load()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=config.backlog)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = f"[{host}]" if ":" in host else host
    on_ready(f"http{'s' if tls[0] else ''}://{name}:{listener.getsockname()[1]}")
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
