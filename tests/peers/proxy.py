"""An HTTP proxy on port 3128 that drops replies, delays, throttles and answers 500.

It misbehaves while a file named `faults` exists, and notes each fault in that file.
An empty file named `expired` makes the next OpenStack token that it sees count as expired.
"""

import http.client
import random
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

FAULTS = ["drop", "delay", "throttle", "fail", "fail-late"]


class Proxy(BaseHTTPRequestHandler):
    def relay(self):
        fault = None
        if Path("faults").exists() and random.random() < 0.15:
            fault = random.choice(FAULTS)
            with open("faults", "a") as log:
                print(fault, file=log)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        token, expired = self.headers["x-auth-token"], Path("expired")
        if token and expired.exists() and expired.read_text() in ("", token):
            expired.write_text(token)
            return self.answer(401)
        if fault == "throttle":
            return self.answer(429, [("retry-after", "1")])
        if fault == "fail":
            return self.answer(500)
        if fault == "delay":
            time.sleep(random.uniform(0.5, 3))
        target = urlsplit(self.path)
        assert target.hostname == "127.0.0.1"
        upstream = http.client.HTTPConnection(target.netloc)
        upstream.request(self.command, self.path.split(target.netloc, 1)[1], body, self.headers)
        reply = upstream.getresponse()
        content = reply.read()
        if fault == "fail-late":
            self.answer(500)
        elif fault != "drop":
            self.answer(reply.status, reply.getheaders(), content)

    def answer(self, status, headers=(), content=b""):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = relay


ThreadingHTTPServer(("127.0.0.1", 3128), Proxy).serve_forever()
