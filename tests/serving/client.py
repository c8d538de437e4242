"""Real servers on 127.0.0.1, and requests to it."""

import http.client
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import uvicorn

import peoplecli
from peoplecli.serving.server import Service
from tests.support import spawn


@contextmanager
def serving(*arguments):
    """The command, in a process of its own."""
    with spawn("serve", *arguments, "--port", 0, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield process, int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])
        finally:
            process.kill()


@contextmanager
def serving_here(model):
    """The same application on a thread of this process, which starts at once."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(3) as pool:
        app = Service(peoplecli.Predictor(model), None, pool).app()
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error"))
        pool.submit(server.run, [listener])
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            pool.shutdown()


def send(port, path, body=None, **options):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, **options)
        response = connection.getresponse()
        return response, response.read()


def ask(port, path, body=None, **options):
    body = json.dumps(body) if isinstance(body, dict | list | int) else body
    response, content = send(port, path, body, **options)
    return response.status, json.loads(content)
