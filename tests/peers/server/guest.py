"""Boots the test guest under QEMU, on the network of the manager's home.

`guest.py NAME ADDRESS < USER_DATA` has cloud-init run that user data. With none, the guest is a bare
server: it takes the keys `guest-key` and `host-key`, and its Site's settings go to `peer.json`.
`CARD` names another of QEMU's network cards.
"""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from blank import PEERS, helper

GUEST = PEERS.parent / "guest"
QEMU = GUEST / "hypervisor/usr"
SUBNET = ipaddress.ip_network("10.184.0.0/22")
BRIDGE = f"s{int(SUBNET.network_address):08x}-{SUBNET.prefixlen}"
MAC = "52:54:00:00:00:01"


def bare_server(name, address):
    login, host_key = (Path(f"{key}.pub").read_text().strip() for key in ("guest-key", "host-key"))
    secret = {"ssh-privatekey": Path("guest-key").read_text()}
    site = {"hosts": [{"name": name, "address": address, "hostKey": host_key}]}
    Path("peer.json").write_text(json.dumps({"secret": secret, "site": site}))
    keys = {"ed25519_private": Path("host-key").read_text(), "ed25519_public": host_key}
    settings = {"disable_root": False, "ssh_authorized_keys": [login], "ssh_keys": keys}
    return f"#cloud-config\n{json.dumps(settings)}\n"


def write_seed(name, address, user_data):
    card = {"match": {"macaddress": MAC}, "addresses": [f"{address}/{SUBNET.prefixlen}"]}
    card["routes"] = [{"to": "0.0.0.0/0", "via": str(SUBNET[1])}]
    card["nameservers"] = {"addresses": [str(SUBNET[1])]}
    Path("seed").mkdir()
    Path("seed/user-data").write_text(user_data)
    Path("seed/meta-data").write_text(f"instance-id: {name}")
    Path("seed/network-config").write_text(json.dumps({"version": 2, "ethernets": {"card": card}}))


def boot():
    router = subprocess.check_output(["pgrep", "-f", "^stockman local-helper router"]).split()[0]
    inside = ["nsenter", "--net", "--target", router]
    # The home's first machine makes the bridge, unless the guest comes before it.
    link = f"""ip link add {BRIDGE} type bridge 2> /dev/null
        ip address replace {SUBNET[1]}/{SUBNET.prefixlen} dev {BRIDGE} && ip link set {BRIDGE} up &&
        ip tuntap add guest mode tap && ip link set guest master {BRIDGE} up"""
    subprocess.run([*inside, "sh", "-c", link], check=True)
    libraries = QEMU / "lib/x86_64-linux-gnu"
    variables = {"LD_LIBRARY_PATH": libraries, "QEMU_MODULE_DIR": libraries / "qemu", "TMPDIR": "."}
    os.environ.update({name: str(Path(value).absolute()) for name, value in variables.items()})
    disk = ["-f", "qcow2", "-F", "qcow2", "-b", GUEST / "debian.qcow2", "guest.qcow2", "20G"]
    subprocess.run([QEMU / "bin/qemu-img", "create", "-q", *disk], check=True)
    flags = f"""-accel tcg -cpu Nehalem -m 2G -nodefaults -display none -serial file:guest.log
        -drive file=guest.qcow2,if=virtio -device virtio-rng-pci
        -drive driver=vvfat,dir=seed,label=CIDATA,read-only=on,if=virtio
        -netdev tap,id=lan,ifname=guest,script=no,downscript=no
        -device {os.environ.get("CARD", "virtio-net-pci")},netdev=lan,mac={MAC},romfile=
        -pidfile guest.pid"""
    firmware = ["-L", QEMU / "share/qemu", "-L", QEMU / "share/seabios"]
    with open("qemu.log", "w") as log:
        command = [*inside, QEMU / "bin/qemu-system-x86_64", *firmware, *flags.split()]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


helper("Router", shutil.which("stockman"))
write_seed(*sys.argv[1:], sys.stdin.read() or bare_server(*sys.argv[1:]))
boot()
