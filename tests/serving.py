"""Running the server on a loopback port of the test's own, and calling it."""

import http.client
import json
import threading
from contextlib import closing, contextmanager

import uvicorn

from mcreason.inference.server.app import create_app
from mcreason.inference.server.config import ServerConfig, bind


@contextmanager
def served(answer, **settings):
    """Yield the port of a server in another thread."""
    config = ServerConfig(port=0, **settings)
    server = uvicorn.Server(uvicorn.Config(create_app(answer, config), log_config=None))
    with bind(config) as listener:
        listener.listen()
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join()


def request(port, path, body=None, headers=None):
    """Return the status, and the reply as JSON or text."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=400)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, content, headers)
        reply = connection.getresponse()
        text = reply.read().decode()
        return reply.status, json.loads(text) if "json" in reply.getheader("Content-Type") else text
