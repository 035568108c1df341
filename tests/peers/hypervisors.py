"""Hosts with a real libvirtd each, on one bridge, and the tests' own view of them through virsh.

`start a b c` runs them. The first is reached by its socket, the second by SSH and the third by TLS.
It writes their Site's Secret and access to `peer.json`.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from urllib.parse import quote

HERE = Path(__file__).parent
PASSWORD = "demo-password"
IMAGES = "/var/lib/libvirt/images"
BYSTANDER = f"""<domain type='qemu'><name>bystander</name><memory unit='MiB'>16</memory>
    <os><type>hvm</type></os><devices><disk type='file'><driver type='qcow2'/>
    <source file='{IMAGES}/theirs.qcow2'/><target dev='vda' bus='virtio'/></disk></devices></domain>"""


def run(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def background(log, *command):
    with open(f"{log}.log", "w") as file:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def pid(host):
    return int(Path(host, "pid").read_text())


def on(host):
    return ["nsenter", "--mount", f"--target={pid(host)}"]


def virsh(host, commands, text=None):
    return run(*on(host), "virsh", "--quiet", "--connect=qemu:///system", commands, text=text)


def certificate(name, path, *flags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    key = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-keyout",
        f"{name}.key",
    ]
    run("openssl", "req", "-x509", *key, "-out", path, "-subj", f"/CN={name}", *flags)


def prepare_tls(host):
    pki = f"{host}/etc/pki"
    ca = f"{pki}/CA/cacert.pem"
    certificate("ca", ca)
    leaf = ["-CA", ca, "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certificate("client", "client.crt", *leaf)
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    certificate("server", f"{pki}/libvirt/servercert.pem", *leaf, *address)
    Path(f"{pki}/libvirt/private").mkdir()
    Path("server.key").rename(f"{pki}/libvirt/private/serverkey.pem")
    files = {"ca.crt": ca, "tls.crt": "client.crt", "tls.key": "client.key"}
    return {key: Path(file).read_text() for key, file in files.items()}


def start_sshd(host):
    for name, passphrase in (("login", PASSWORD), ("host-key", "")):
        run("ssh-keygen", "-q", "-a", "1", "-t", "ed25519", "-N", passphrase, "-f", name)
    with open(f"{host}/etc/passwd", "a") as users:
        print("sshd:x:100:65534::/run/sshd:/usr/sbin/nologin", file=users)
    Path(host, "run/sshd").mkdir()
    Path(host, "run/authorized").write_text(Path("login.pub").read_text())
    openssh = Path(os.environ["PEERS"], "openssh/usr")
    options = [
        "UsePAM=no",
        "StrictModes=no",
        "AuthorizedKeysFile=/run/authorized",
        "MaxStartups=99",
    ]
    sshd = [openssh / "sbin/sshd", "-De", "-f/dev/null", "-h", Path("host-key").absolute()]
    libraries = f"LD_LIBRARY_PATH={openssh}/lib/x86_64-linux-gnu"
    background("sshd", *on(host), "env", libraries, *sshd, *(f"-o{one}" for one in options))
    # A machine's creation takes about this many replies.
    background("relay", sys.executable, HERE / "server/relay.py", "80")
    return {"ssh-privatekey": Path("login").read_text(), "passphrase": PASSWORD}


def start_host(host, *flags):
    daemon = background(f"libvirtd-{host}", HERE / "libvirtd.sh", host, *flags)
    while not Path(host, "run/libvirt/libvirt-sock").exists():
        assert daemon.poll() is None, "libvirtd has ended"
        time.sleep(0.1)
    Path(host, "pid").write_text(str(daemon.pid))
    run(*on(host), "mount", "--mkdir", "-t", "tmpfs", "-o", "size=8M", "tmpfs", "/run/full")
    pools = {"images": IMAGES, "full": "/run/full"}
    steps = [f"pool-create-as {name} dir --target {path}" for name, path in pools.items()]
    steps += [
        f"vol-create-as images {name}.qcow2 1M --format qcow2" for name in ("blank", "theirs")
    ]
    virsh(host, "; ".join([*steps, "create /dev/stdin"]), BYSTANDER)


def start(*hosts):
    run("sh", "-c", "ip link add br0 up type bridge && ip address add 10.185.0.1/24 dev br0")
    socket = quote(str(Path(hosts[0], "run/libvirt/libvirt-sock").absolute()))
    listed, secret = [{"zone": hosts[0], "uri": f"qemu:///system?socket={socket}"}], {}
    start_host(hosts[0])
    for host in hosts[1:2]:
        start_host(host)
        secret |= start_sshd(host)
        key = Path("host-key.pub").read_text()
        listed.append({"zone": host, "uri": "qemu+ssh://127.0.0.1:2222/system", "hostKey": key})
    for host in hosts[2:]:
        secret |= prepare_tls(host)
        start_host(host, "--listen")
        listed.append({"zone": host, "uri": "qemu+tls://127.0.0.1/system"})
    site = {"zones": hosts, "access": {"secret": "cloud", "hypervisors": listed}}
    Path("peer.json").write_text(json.dumps({"secret": secret, "site": site}))


def answering():
    hosts = sorted(path.parent.name for path in Path().glob("?/pid"))
    return [host for host in hosts if not Path(host, "frozen").exists()]


def servers(host):
    for uuid in virsh(host, "list --all --uuid").split():
        try:
            xml = virsh(host, f"dumpxml {uuid}")
        except subprocess.CalledProcessError:
            continue
        name = re.search("<name>([^.<]*)", xml)[1]
        runs = " id='" in xml.splitlines()[0]
        yield {"name": name, "id": f"libvirt:///{uuid}", "on": runs, "host": host, "xml": xml}


def parts(host):
    """Downloaded images stay by design, once they are whole."""
    files = [
        *Path(host, "lib/libvirt/images").rglob("*"),
        *Path(host).glob("log/libvirt/stockman/*"),
    ]
    is_image = lambda file: file.suffix == ".whole" or Path(f"{file}.whole").exists()
    kept = [str(file) for file in files if file.is_file() and not is_image(file)]
    return sorted(kept + virsh(host, "net-list --all --name").split())


def meddle(verb, name):
    found = next(one for host in answering() for one in servers(host) if one["name"] == name)
    host, uuid = found["host"], found["id"].removeprefix("libvirt:///")
    disk = next(Path(host).rglob(f"stockman-{uuid}.qcow2"))
    if verb == "disk":
        print(disk.stat().st_ino)
        return
    # The disk goes first, or Stockman would start the machine again.
    if verb == "destroy":
        disk.unlink()
    virsh(host, f"destroy {uuid}" if verb == "stop" else f"undefine {uuid}; destroy {uuid}")


match sys.argv[1:]:
    case ["start", *names]:
        start(*names)
    case ["list"]:
        all_servers = [one for host in answering() for one in servers(host)]
        all_parts = [part for host in answering() for part in parts(host)]
        print(json.dumps({"servers": all_servers, "parts": all_parts}))
    case ["freeze", host]:
        Path(host, "frozen").touch()
        os.kill(pid(host), SIGSTOP)
    case ["thaw", host]:
        os.kill(pid(host), SIGCONT)
        Path(host, "frozen").unlink()
    case [verb, name]:
        meddle(verb, name)
