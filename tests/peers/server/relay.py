"""Relays port 2222 to sshd, and cuts or delays connections while a file named `faults` exists.

Its argument is about how many replies a whole conversation has.
"""

import random
import select
import socket
import sys
import time
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(BaseRequestHandler):
    def handle(self):
        fault = None
        if Path("faults").exists() and random.random() < 0.3:
            fault = random.choice(["ssh-cut", "ssh-cut", "ssh-delay"])
            with open("faults", "a") as log:
                print(fault, file=log)
        if fault == "ssh-delay":
            time.sleep(random.uniform(0.5, 3))
        replies = random.randint(0, int(sys.argv[1])) if fault == "ssh-cut" else float("inf")
        with socket.create_connection(("127.0.0.1", 22)) as sshd:
            while True:
                for source in select.select([sshd, self.request], [], [])[0]:
                    replies -= source is sshd
                    if replies < 0 or not (data := source.recv(65536)):
                        return
                    (self.request if source is sshd else sshd).sendall(data)


ThreadingTCPServer.handle_error = lambda *_: None
ThreadingTCPServer(("", 2222), Relay).serve_forever()
