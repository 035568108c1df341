"""Schemathesis, on every SECA operation that is served."""

import json
import re
import ssl
from pathlib import Path

import httpx
from common import CA, SECA_FILES, TOKEN, URL, run, seca_spec, until

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance,ignored_auth"
WRITABLE = {"workspace", "kubernetes"}
NOT_SERVED = "instances|images|block-storages|nics|public-ips|gateways|route-tables|group-rules"
SKU = {"resource": "skus/k8s-1.34-shared"}
TEMPLATE = {
    "skuRef": {"resource": "skus/small"},
    "subnetRef": {"resource": "subnets/default"},
    "zone": "a",
    "rootVolume": {"skuRef": {"resource": "skus/standard"}, "sizeGB": 20},
}
# Random values name nothing that exists, so these take the place of most.
KNOWN = {"tenant": "acme", "workspace": "dev", "cluster": "c", "network": "default"}
NAMES = {
    "regions": "sim",
    "roles": "seca.admin",
    "networks": "default",
    "subnets": "default",
    "security-groups": "web",
    "workspaces": "other",
    "clusters": "d",
    "node-pools": "p",
    "skus": "standard",
}

admin = "kubectl --kubeconfig admin.conf"
run("stockman kubeconfig --admin > admin.conf")
limits = {"requestsPerSecond": 100000, "quota": {"clusters": 2, "machines": 200}}
run(f"{admin} patch tenant acme --type merge -p '{json.dumps({'spec': limits})}'")
group = {"name": "web", "ingress": [{"protocol": "tcp", "port": 80, "from": ["192.0.2.0/24"]}]}
run(f"{admin} patch site sim --type merge -p '{json.dumps({'spec': {'securityGroups': [group]}})}'")

base = f"{URL}/regions/sim/providers/seca"
client = httpx.Client(
    verify=ssl.create_default_context(cafile=CA), headers={"Authorization": f"Bearer {TOKEN}"}
)
cluster = f"{base}.kubernetes/v1beta1/tenants/acme/workspaces/dev/clusters/c"
for url, spec in (
    (f"{base}.workspace/v1/tenants/acme/workspaces/dev", {}),
    (cluster, {"skuRef": SKU}),
    (f"{cluster}/node-pools/q", {"instances": 2, "nodeTemplate": TEMPLATE}),
):
    client.put(url, json={"spec": spec}).raise_for_status()
    until(lambda url=url: client.get(url).json()["status"]["state"] == "active")

for name in SECA_FILES:
    spec = seca_spec(name)
    spec["paths"] = {
        path: {
            method: own for method, own in methods.items() if method == "get" or name in WRITABLE
        }
        for path, methods in spec["paths"].items()
        if not re.search(NOT_SERVED, path)
    }
    Path("spec.json").write_text(json.dumps(spec))
    url = URL if name == "wellknown" else f"{base}.{name}"
    checks = CHECKS.removesuffix(",ignored_auth") if name == "wellknown" else CHECKS
    command = f"schemathesis run spec.json --url {url} --tls-verify '{CA}' --checks {checks} -n 40"
    command += ' -H "Authorization: Bearer $TOKEN" --suppress-health-check all --no-color'

    def fuzz(settings, command=command, name=name):
        Path("schemathesis.toml").write_text(settings)
        report = run(f"{command} > report || {{ cat report >&2; exit 1; }}; cat report")
        print(name, re.search(r"\d+ generated.*", report)[0])

    fuzz("")
    if name == "wellknown":
        continue
    aimed = "[parameters]\n" + "".join(f'"path.{key}" = "{own}"\n' for key, own in KNOWN.items())
    for path in spec["paths"]:
        if path.endswith("{name}") and (known := NAMES.get(path.split("/")[-2])):
            aimed += f'[[operations]]\ninclude-path = "{path}"\n'
            aimed += f'parameters = {{ "path.name" = "{known}" }}\n'
    if name == "kubernetes":
        # Bodies then differ from a valid one in all but their references.
        schemas = spec["components"]["schemas"]
        schemas["KubernetesClusterSpec"]["properties"]["skuRef"] = {"type": "object", "enum": [SKU]}
        fixed = {"type": "object", "enum": [TEMPLATE]}
        schemas["KubernetesNodePoolSpec"]["properties"]["nodeTemplate"] = fixed
        Path("spec.json").write_text(json.dumps(spec))
    fuzz(aimed)

# `splitlines` would also split at U+0085 and U+2028, which the fuzzer puts in names of parameters.
statuses = [json.loads(line) for line in run("cat home/logs/audit/*").strip().split("\n")]
for collection in ("workspaces", "clusters", "node-pools"):
    writes = [
        s for s in statuses if s["method"] == "PUT" and s["path"].split("/")[-2] == collection
    ]
    accepted = sum(write["status"] < 300 for write in writes)
    print(f"{collection}: {accepted} of {len(writes)} PUTs were accepted")
    assert accepted > 1, "the fuzzer never got past validation"
