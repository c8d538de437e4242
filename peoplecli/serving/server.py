"""Runs the HTTP service on uvicorn."""

import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from peoplecli.config import whole_number
from peoplecli.cores import allowed_cores
from peoplecli.errors import PeopleError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.serving.service import Service

# Longer than the 60 s for which common load balancers reuse an idle connection.
KEEP_ALIVE_SECONDS = 75
STOPPING_SECONDS = 120


def run_server(
    predictor: Predictor, host: str, port: int, threshold: float | None, progress: Progress
) -> None:
    """On SIGTERM or Ctrl-C, uvicorn finishes the requests in flight and passes the signal on."""
    with _listen(host, port) as listener, ThreadPoolExecutor(allowed_cores()) as pool:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            text = f"This server has no authentication: anyone who can reach {address} can use it."
            progress(Note(text, warning=True))
        config = uvicorn.Config(
            Service(predictor, threshold, pool, progress).app(),
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=STOPPING_SECONDS,
        )
        place = f"[{address}]" if listener.family == socket.AF_INET6 else address
        progress(Note(f"Serving {predictor.name} at http://{place}:{port}/predict"))
        progress(Note(f"For a browser, its page is at http://{place}:{port}/"))
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if whole_number(option("port"), port, least=0) > 65_535:
        raise UsageError(f"{option('port')} is at most 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        raise PeopleError(
            f"Cannot listen on {quoted(host)}, port {port}: {error.strerror}.",
            hint=f"Choose another {option('host')} or {option('port')}.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
