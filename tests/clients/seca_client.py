"""Clients generated from SECA's OpenAPI files go from discovery to a running pod.

Every reply is also held against its schema.
"""

import importlib
import json
import re
import ssl
import sys
from pathlib import Path

import jsonschema
from common import CA, SECA_FILES, TOKEN, URL, run, seca_spec, until

sys.path.insert(0, ".")
checked = []


class Provider:
    def __init__(self, name, url):
        self.name, self.spec = name, seca_spec(name)
        Path(f"{name}.json").write_text(json.dumps(self.spec))
        output = f"--meta none --output-path seca_{name}"
        run(f"openapi-python-client generate --path {name}.json {output} > {name}.log 2>&1")
        self.client = importlib.import_module(f"seca_{name}").AuthenticatedClient(
            base_url=url,
            token=TOKEN,
            verify_ssl=ssl.create_default_context(cafile=CA),
            httpx_args={"event_hooks": {"response": [self.validate]}},
        )

    def validate(self, reply):
        request = reply.request
        [methods] = (
            methods
            for path, methods in self.spec["paths"].items()
            if re.search(re.sub(r"{\w+}", "[^/]+", path) + "$", request.url.path)
        )
        described = methods[request.method.lower()]["responses"][str(reply.status_code)]
        if "$ref" in described:
            described = self.spec["components"]["responses"][described["$ref"].split("/")[-1]]
        if reply.read():
            schema = described["content"][reply.headers["content-type"]]["schema"]
            whole = {**schema, "components": self.spec["components"]}
            jsonschema.Draft4Validator(whole).validate(reply.json())
            checked.append(request.url.path)

    def call(self, operation, **arguments):
        [file] = Path(f"seca_{self.name}").glob(f"api/*/{operation}.py")
        module = importlib.import_module(".".join(file.with_suffix("").parts))
        return module.sync_detailed(client=self.client, **arguments)

    def get(self, operation, **arguments):
        reply = self.call(operation, **arguments)
        assert reply.status_code == 200, reply.content
        return reply.parsed

    def first(self, operation, **arguments):
        """The first item's metadata. Unparsed, since the generator makes no model of a network."""
        return json.loads(self.call(operation, **arguments).content)["items"][0]["metadata"]

    def create(self, operation, model, body, **arguments):
        model = getattr(importlib.import_module(f"seca_{self.name}.models"), model)
        reply = self.call(operation, body=model.from_dict(body), **arguments)
        assert reply.status_code == 201, reply.content


endpoints = Provider("wellknown", URL).get("get_wellknown").endpoints
[regions] = (Provider("region", e.url) for e in endpoints if e.provider == "seca.region/v1")
[local] = (item for item in regions.get("list_regions").items if item.metadata.name == "local")
urls = {provider.name.removeprefix("seca."): provider.url for provider in local.spec.providers}
api = {name: Provider(name, urls[name]) for name in SECA_FILES.keys() - {"wellknown", "region"}}
kubernetes, network = api["kubernetes"], api["network"]
tenant = {"tenant": "acme"}
here = {**tenant, "workspace": "dev"}

roles = api["authorization"].get("list_roles", **tenant).items
assert "seca.admin" in [role.metadata.name for role in roles]
api["workspace"].create(
    "create_or_update_workspace", "Workspace", {"spec": {}}, name="dev", **tenant
)
cluster = {"labels": {"a:b": "c"}, "spec": {"skuRef": {"resource": "skus/k8s-1.34-dedicated"}}}
kubernetes.create("create_or_update_cluster", "KubernetesCluster", cluster, name="shop", **here)
parent = network.first("list_networks", **here)["name"]
template = {
    "skuRef": {"resource": api["compute"].first("list_skus", **tenant)["ref"]},
    "subnetRef": {"resource": network.first("list_subnets", network=parent, **here)["ref"]},
    "zone": local.spec.available_zones[0],
    "rootVolume": {
        "skuRef": {"resource": api["storage"].first("list_skus", **tenant)["ref"]},
        "sizeGB": 20,
    },
}
pool = {"cluster": "shop", "name": "workers", **here}
body = {"spec": {"instances": 1, "nodeTemplate": template}}
kubernetes.create("create_or_update_node_pool", "KubernetesNodePool", body, **pool)
until(lambda: kubernetes.get("get_node_pool", **pool).status.state == "active")

[shown] = kubernetes.get("list_clusters", labels="a:b=c", **here).items
Path("shop.conf").write_text(shown.status.kube_config)
kubectl = "kubectl --kubeconfig shop.conf"
run(f'{kubectl} apply -f "$REPO/examples/hello.yaml"')
run(f"{kubectl} rollout status deployment/hello --timeout 150s")
assert "hello from" in run(f"{kubectl} exec deployment/hello -- wget -qO- 127.0.0.1")

assert kubernetes.call("delete_cluster", name="shop", **here).status_code == 202
until(lambda: kubernetes.call("get_cluster", name="shop", **here).status_code == 404)
print(f"{len(checked)} replies matched their schemas")
