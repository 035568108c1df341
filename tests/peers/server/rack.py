"""Hosts with a real sshd, whose power sushy-tools' Redfish emulator controls.

It writes their Site's Secret and hosts to `peer.json`, and shows the tests the rack on port 9999.
"""

import json
import shutil
import subprocess
import threading
import time
import traceback
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

import bcrypt
from blank import PEERS, Server, helper

PASSWORD, INSTALLER = "demo-password", b"an installer"
SSHD = "UsePAM no\nStrictModes no\nAuthorizedKeysFile /etc/ssh/authorized\n"
# All that a host has which no machine wrote.
USED = "etc/stockman-used"
OWN = ("opt/test", "opt/openssh", "etc/ssh", "etc/pam.d", "var/log/services.log")
lock = threading.RLock()


@contextmanager
def logging_errors():
    """A fault of one host, or of the emulator, must not stop the rack."""
    try:
        yield
    except Exception:  # noqa: BLE001
        traceback.print_exc()


def keygen(path, kind, passphrase=""):
    command = ["ssh-keygen", "-q", "-a", "1", "-t", kind, "-N", passphrase, "-f", path]
    subprocess.run(command, check=True)
    return Path(f"{path}.pub").read_text().strip()


class Host(Server):
    def __init__(self, number, login):
        super().__init__(f"r{number}", f"10.184.1.{10 + number}")
        self.uuid, self.boots, self.relay = str(uuid.uuid4()), 0, None
        # What the emulator last said of it.
        self.system = None
        self.make()
        self.write("etc/ssh/sshd_config", SSHD)
        self.write("etc/ssh/authorized", login)
        self.write("etc/sudoers", "ops ALL=(ALL) NOPASSWD: ALL\n").chmod(0o440)
        kinds = ("auth", "account", "session")
        self.write("etc/pam.d/sudo", "".join(f"{kind} required pam_permit.so\n" for kind in kinds))
        kinds = ["ed25519", "ecdsa", "rsa"][: number % 3 + 1]
        self.key = [keygen(self.root / f"etc/ssh/ssh_host_{k}_key", k) for k in kinds][-1]
        # The last has an empty disk.
        self.has_system = number != 5
        if self.has_system:
            self.install()
            self.switch(True)

    def install(self):
        (self.root / USED).unlink(missing_ok=True)
        shutil.rmtree(self.root / "opt/openssh", ignore_errors=True)
        shutil.copytree(PEERS / "openssh", self.root / "opt/openssh", symlinks=True)

    def switch(self, on):
        if on and not self.relay:
            self.power_on()
            self.boots += 1
            relay = ["/usr/bin/python3", Path(__file__).with_name("relay.py"), "12"]
            self.relay = subprocess.Popen(["nsenter", "--net", f"--target={self.pid()}", *relay])
        elif self.relay and not on:
            self.relay.kill()
            self.relay = None
            self.power_off()

    def follow(self):
        """Powers it as the emulator last said. Once that is done, it does nothing."""
        if not (system := self.system):
            return
        on = system["power_state"] == "On"
        if on != bool(self.relay):
            print(self.name, system["power_state"], "from", system.get("boot_device"), flush=True)
        if on and not self.relay and system.get("boot_device") == "Cd":
            assert Path(system["boot_image"]["Cd"][0]).read_bytes() == INSTALLER
            self.install()
        self.switch(on)

    def redfish(self, path="", body=None):
        url = f"http://127.0.0.1:8000/redfish/v1/Systems/{self.uuid}{path}"
        headers = {"content-type": "application/json"}
        headers["authorization"] = "Basic b3BlcmF0b3I6ZGVtby1wYXNzd29yZA=="
        request = Request(url, body and json.dumps(body).encode(), headers)
        # The emulator answers 500 now and then. Every request here is safe to repeat.
        for tries_left in reversed(range(5)):
            try:
                urlopen(request, timeout=60).close()
                break
            except OSError:
                if not tries_left:
                    raise
                time.sleep(0.5)
        return url

    def tend(self):
        # The emulator changes a system's power only as it is read.
        if self.system and self.system.get("pending_power"):
            self.redfish()
        with lock:
            if self.relay and (self.root / "opt/test/reboot").exists():
                self.switch(False)
                (self.root / "opt/test/reboot").unlink()
                self.switch(True)
            # This finishes a change of power that failed part of the way.
            self.follow()

    def listed(self):
        own = {"name": self.name, "address": self.address, "hostKey": self.key, "port": 2222}
        own["bmc"] = {"url": self.redfish()}
        if not self.has_system:
            own["bmc"]["image"] = "http://127.0.0.1:9999/installer.iso"
        return own | ({"user": "ops"} if self.name == "r2" else {})

    def mark(self):
        try:
            return (self.root / "etc/stockman-owner").read_text().split(":")
        except FileNotFoundError:
            return None

    def files(self):
        """Each file that is neither the host's own nor one that any system has in /etc."""
        paths = (path for top in ("etc", "opt", "var") for path in (self.root / top).rglob("*"))
        names = (str(p.relative_to(self.root)) for p in paths if p.is_file() or p.is_symlink())
        is_usual = lambda name: name.count("/") == 1 and "stockman" not in name or name == USED
        return [f"{self.name}:{n}" for n in names if not n.startswith(OWN) and not is_usual(n)]


def listing():
    servers = [
        {
            "name": mark[5],
            "id": f"baremetalhost:///cloud/{host.name}/{mark[6]}",
            "host": host.name,
            "on": bool(host.relay),
            "stockman-booted": f"{host.boots:<50}",
        }
        for host in hosts
        if (mark := host.mark())
    ]
    return {"servers": servers, "parts": [n for h in hosts if not h.mark() for n in h.files()]}


class Rack(BaseHTTPRequestHandler):
    def answer(self, content):
        self.send_response_only(200)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def do_PUT(self):
        system = json.loads(self.rfile.read(int(self.headers["content-length"])))
        # Were this to go unanswered, the emulator would give its own caller a 500.
        with lock, logging_errors():
            host = next(host for host in hosts if host.uuid == system["uuid"])
            host.system = system
            host.follow()
        self.answer(b"")

    def do_GET(self):
        verb, _, name = self.path.partition("?name=")
        for host in hosts:
            if verb == "/stop" and name in (host.mark() or []):
                host.redfish("/Actions/ComputerSystem.Reset", {"ResetType": "ForceOff"})
                while host.relay:
                    time.sleep(0.1)
        self.answer(INSTALLER if verb == "/installer.iso" else json.dumps(listing()).encode())


def start_emulator():
    hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
    Path("bmc.users").write_text(f"operator:{hashed}")
    systems = [
        {"uuid": host.uuid, "name": host.name, "external_notifier": True, "nics": []}
        | {"power_state": "On" if host.relay else "Off"}
        for host in hosts
    ]
    settings = {
        "SUSHY_EMULATOR_FAKE_SYSTEMS": systems,
        "SUSHY_EMULATOR_STATE_DIR": str(Path("bmc").absolute()),
        "SUSHY_EMULATOR_AUTH_FILE": "bmc.users",
        "EXTERNAL_NOTIFICATION_URL": "http://127.0.0.1:9999",
    }
    Path("bmc.py").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    flags = ["--fake", "-i", "127.0.0.1", "--config", Path("bmc.py").absolute()]
    with open("bmc.out", "w") as log:
        subprocess.Popen([PEERS / "tools/bin/sushy-emulator", *flags], stdout=log, stderr=log)
    while subprocess.run(["curl", "-so/dev/null", "127.0.0.1:8000"], check=False).returncode:
        time.sleep(0.2)


helper("Router", shutil.which("stockman"))
login = keygen("login", "ed25519", PASSWORD)
hosts = [Host(number, login) for number in range(6)]
hosts[0].write("var/lib/containerd/somebodys", "data")
start_emulator()
secret = {"ssh-privatekey": Path("login").read_text(), "passphrase": PASSWORD}
secret |= {"username": "operator", "password": PASSWORD}
site = {"hosts": [host.listed() for host in hosts[1:]]}
Path("bystander.json").write_text(json.dumps(hosts[0].listed()))
Path("peer.json").write_text(json.dumps({"secret": secret, "site": site}))
threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 9999), Rack).serve_forever).start()
while True:
    time.sleep(0.5)
    for host in hosts:
        with logging_errors():
            host.tend()
