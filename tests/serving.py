"""Running the server, or a stand-in for the Hub, on a loopback port of the test's own, and calling it."""

import hashlib
import http.client
import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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


@contextmanager
def hub_of(folders, cache):
    """Answer as the Hub does for these folders, by their names there. Yield the variables that lead a process to it."""
    commit = "a" * 40

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            repository = next((name for name in folders if name in self.path), None)
            files = {path.name: path.read_bytes() for path in Path(folders[repository]).iterdir()} if repository else {}
            digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
            listing = [{"type": "file", "path": name, "size": len(files[name]), "oid": digests[name]} for name in files]
            about = {"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            name = self.path.rpartition("/")[2]
            content = files.get(name) or json.dumps(listing if "/tree/" in self.path else about).encode()
            headers = {"Content-Length": len(content), "ETag": digests.get(name), "X-Repo-Commit": commit}
            if repository and ("/resolve/" in self.path and name not in files or "additional_chat" in name):
                content, headers = b"", headers | {"X-Error-Code": "EntryNotFound", "Content-Length": 0}
            self.send_response(404 if not repository or "X-Error-Code" in headers else 200)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}"
            yield {"HF_ENDPOINT": address, "HF_HOME": str(cache), "HF_HUB_CACHE": str(cache), "NO_PROXY": "127.0.0.1"}
        finally:
            server.shutdown()
