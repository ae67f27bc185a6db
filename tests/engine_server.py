"""A stand-in for the Docker Engine's API, on a socket of its own."""

import json
import queue
import re
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit


class EngineServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, path, version="1.52"):
        super().__init__(str(path), Handler)
        self.host, self.version = f"unix://{path}", version
        self.containers = {}
        self.requests = []
        self.warnings = None
        self.updates = []
        self.raw_reply = None  # pieces of bytes, sent slowly in the place of a container's reply
        self.stalled = set()  # ids whose calls get no answer
        self.freezes_at = None  # "json" or "update": from the first such call, nothing is answered
        self.is_frozen = self.pings_while_frozen = False
        self.unanswered = []
        self.dies = None  # called in the place of an update, which then gets no answer
        self.events = queue.Queue()  # None ends the stream
        self.updated = threading.Semaphore(0)
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, name, number=None, running=False, image="busybox", env=(), **host):
        container_id = f"{len(self.containers) if number is None else number:064x}"
        self.containers[container_id] = {
            "Id": container_id,
            "Name": f"/{name}",
            "State": {"Status": "running" if running else "created", "Running": running, "Pid": 0},
            "Config": {"Image": image, "Labels": None, "Env": ["PASSWORD=hunter2", *env]},
            "HostConfig": {"CpusetCpus": "", "CpusetMems": "", **host},
        }
        return container_id

    def announce(self, container_id):
        self.events.put({"Type": "container", "Action": "start", "Actor": {"ID": container_id}})

    def close(self):
        self.closing.set()
        self.events.put(None)
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has given up is part of the test."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        server.requests.append(f"{self.command} {url.path}")
        path = url.path.removeprefix(f"/v{server.version}")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.is_frozen |= bool(re.fullmatch(f"/containers/.*/{server.freezes_at}", path))
        if url.path == "/_ping":
            is_silent = server.is_frozen and not server.pings_while_frozen
            return server.closing.wait() if is_silent else self.reply(200, "OK")
        if server.is_frozen:
            server.unanswered.append(path)
            return server.closing.wait()
        if path == url.path:
            return self.reply(400, {"message": "this API version is not served"})
        if path == "/events":
            return self.stream()
        if path == "/info":
            return self.reply(200, {"CgroupDriver": "systemd"})
        if path == "/containers/json":
            ids = json.loads(parse_qs(url.query).get("filters", ["{}"])[0]).get("id")
            found = [c for c in [*server.containers.values()] if not ids or c["Id"] in ids]
            return self.reply(200, [*map(listed, found)])
        container_id, verb = re.fullmatch("/containers/(.*)/(json|update)", path).groups()
        if server.raw_reply is not None:
            return self.trickle(server.raw_reply)
        if container_id in server.stalled:
            return server.closing.wait()
        if not (container := server.containers.get(container_id)):
            return self.reply(404, {"message": "No such container"})
        if verb == "json":
            return self.reply(200, container)
        if server.dies:
            self.close_connection = True
            return server.dies()
        if self.headers["Content-Type"] != "application/json":
            return self.reply(400, {"message": "unsupported Content-Type header"})
        server.updates.append(json.loads(body))
        container["HostConfig"] |= {} if server.warnings else json.loads(body)
        server.updated.release()
        return self.reply(200, {"Warnings": server.warnings})

    do_POST = do_GET

    def reply(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Api-Version", self.server.version)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def trickle(self, pieces):
        self.close_connection = True
        for piece in pieces:
            self.wfile.write(piece)
            self.server.closing.wait(0.05)

    def stream(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while event := self.server.events.get():
            data = json.dumps(event).encode() + b"\n"
            for chunk in (data[:9], data[9:]):  # a chunk need not hold a whole event
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.close_connection = True

    def log_message(self, *_):
        pass


def listed(container):
    return {
        "Id": container["Id"],
        "Names": [container["Name"]],
        "Image": container.get("ListedImage", container["Config"]["Image"]),
        "Labels": container["Config"]["Labels"],
        "State": container["State"]["Status"],
        "Created": 1,
    }
