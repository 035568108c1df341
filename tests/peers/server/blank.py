"""Stands in for a server: a machine in namespaces with nothing of Stockman's on it.

`blank.py NAME ADDRESS < USER_DATA` boots one on which cloud-init runs that user data.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

HOME, PEERS = Path(os.environ["STOCKMAN_HOME"]), Path(os.environ["PEERS"])
CLOUD_CONFIG = """
datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [write-files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
system_info: {distro: debian}
"""


def helper(job, binary, machine=None):
    """The `local` provider's own, so that the server is on the network of the manager's home."""
    home_id = json.loads((HOME / "home.json").read_text())["id"]
    host = {
        # The id names a server's cgroup. In the home's own, it would count as a machine of that
        # home whose record is missing.
        "id": f"{home_id}-servers" if machine else home_id,
        "dir": HOME / "local",
        "range": "10.184.0.0/20",
        "binary": binary,
        "preloaded": "/nonexistent",
        "programs": HOME / "programs/bin",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(["stockman", "local-helper", job.lower()], text=True, **pipes)
    json.dump({"helper": job, "host": host, "machine": machine}, process.stdin, default=str)
    process.stdin.close()
    said = process.stdout.readline()
    assert said in ("ok\n", "the router runs already\n"), said


class Server:
    def __init__(self, name, address):
        self.name, self.address = name, address
        self.dir = Path("servers/local/machines", f"{name}-0").absolute()
        self.root = self.dir / "root"

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        return self.root / path

    def make(self):
        shutil.copytree(Path(__file__).parent, self.root / "opt/test")
        machine = {"namespace": "", "name": self.name, "uid": str(uuid.uuid4())}
        instance = {
            "providerId": f"server:///{self.dir.name}",
            "address": self.address,
            "created": "2020-01-01T00:00:00Z",
            "power": "stopped",
            "owner": {"store": {"id": "none", "epoch": 1}, "cluster": "", "machine": machine},
        }
        size = {"name": "server", "cpus": 2, "memoryMiB": 4096}
        record = {"site": "", "subnet": "10.184.0.0/22", "machineType": size, "instance": instance}
        (self.dir / "instance.json").write_text(json.dumps(record))
        # Its process 1 asks this for the agent, and gets the server's services.
        self.write(
            "../init",
            "#!/bin/bash\n[[ $1 == agent ]] && exec /opt/test/services.sh\n"
            f"exec -a stockman '{shutil.which('stockman')}' \"$@\"\n",
        ).chmod(0o755)

    def pid(self):
        pattern = f"^stockman local-helper init .*/{self.dir.name}$"
        found = subprocess.run(["pgrep", "-f", pattern], capture_output=True, check=False)
        return int(found.stdout.split()[0]) if found.stdout else None

    def power_on(self):
        helper("Boot", self.dir / "init", self.dir)

    def power_off(self):
        if pid := self.pid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            while Path(f"/proc/{pid}").exists():
                time.sleep(0.05)


if __name__ == "__main__":
    helper("Router", shutil.which("stockman"))
    server = Server(*sys.argv[1:])
    server.make()
    shutil.copytree(PEERS / "cloud-init", server.root / "opt/cloud-init", symlinks=True)
    server.write("etc/cloud/cloud.cfg", CLOUD_CONFIG)
    server.write("var/lib/cloud/seed/nocloud/user-data", sys.stdin.read())
    server.write("var/lib/cloud/seed/nocloud/meta-data", f"instance-id: {server.name}")
    server.power_on()
