"""Keystone on port 5443, with a certificate from an authority that is written to `ca.crt`."""

import http.client
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Front(BaseHTTPRequestHandler):
    def do_POST(self):
        keystone = http.client.HTTPConnection("127.0.0.1:5000")
        body = self.rfile.read(int(self.headers["content-length"]))
        keystone.request("POST", self.path, body, self.headers)
        reply = keystone.getresponse()
        self.send_response_only(reply.status)
        for name in ("x-subject-token", "content-length"):
            self.send_header(name, reply.headers[name])
        self.end_headers()
        self.wfile.write(reply.read())


def certificate(name, *flags):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
    subprocess.run(["openssl", "req", "-x509", *key, *files, *flags], check=True)


certificate("ca")
leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
certificate("keystone", "-CA", "ca.crt", "-CAkey", "ca.key", *leaf)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("keystone.crt", "keystone.key")
server = HTTPServer(("127.0.0.1", 5443), Front)
server.socket = context.wrap_socket(server.socket, server_side=True)
Path("tls.ready").touch()
server.serve_forever()
