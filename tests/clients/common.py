"""What the scripts share. tests/e2e/clients.rs starts a manager and runs them against it."""

import os
import subprocess
import time
from pathlib import Path

import yaml

URL, TOKEN, CA = (os.environ[name] for name in ("URL", "TOKEN", "CA"))
SPECS = Path(os.environ["SPECS"])
SECA_FILES = {
    "wellknown": "extensions.wellknown.v1",
    "kubernetes": "extensions.kubernetes.v1beta1",
    **{
        name: f"foundation.{name}.v1"
        for name in ("region", "authorization", "workspace", "compute", "storage", "network")
    },
}


def run(command):
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout


def until(holds):
    deadline = time.monotonic() + 300
    while not (found := holds()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.5)
    return found


def seca_spec(name):
    """The file as published, but for the one contradiction that every cluster and pool meets."""
    spec = yaml.safe_load((SPECS / "seca" / f"{SECA_FILES[name]}.yaml").read_text())
    if name == "kubernetes":
        kind = spec["components"]["schemas"]["TypeMetadata"]["properties"]["kind"]
        kind["enum"] += ["cluster", "node-pool"]
    return spec
