"""A real server process on 127.0.0.1, and requests to it."""

import http.client
import json
import re
from contextlib import closing, contextmanager

from tests.support import spawn


@contextmanager
def serving(*arguments):
    with spawn("serve", *arguments, "--port", 0, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield process, int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])
        finally:
            process.kill()


def send(port, path, body=None, **options):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, **options)
        response = connection.getresponse()
        return response, response.read()


def ask(port, path, body=None, **options):
    body = json.dumps(body) if isinstance(body, dict | list | int) else body
    response, content = send(port, path, body, **options)
    return response.status, json.loads(content)
