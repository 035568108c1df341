"""Google's Python client takes clusters of both kinds through their life."""

import json

import httplib2
import jsonschema
from common import CA, SPECS, TOKEN, URL, run, until
from google.oauth2.credentials import Credentials
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build
from googleapiclient.errors import HttpError

PARENT = "projects/acme/locations/local"
MEMBERSHIP = {"adminClusterMembership": "projects/acme/locations/global/memberships/admin"}
RANGES = {"podAddressCidrBlocks": ["192.168.0.0/16"], "serviceAddressCidrBlocks": ["10.96.0.0/20"]}
VOLUMES = {"path": "/mnt", "storageClass": "local"}

http = AuthorizedHttp(Credentials(TOKEN), httplib2.Http(ca_certs=CA))
service = build("gkeonprem", "v1", http=http, client_options={"api_endpoint": URL})
locations = service.projects().locations()


def finish(request):
    poll = locations.operations().get(name=request.execute()["name"])
    until(lambda: poll.execute()["done"])
    return poll.execute()["response"]


def kubelets():
    run("stockman kubeconfig c > c.conf")
    nodes = json.loads(run("kubectl --kubeconfig c.conf get nodes -o json"))["items"]
    return [node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes]


def hosts(*ends):
    return {"nodePoolConfig": {"nodeConfigs": [{"nodeIp": f"10.1.0.{end}"} for end in ends]}}


def life(kind, version, cluster, pool, mask, larger):
    clusters = getattr(locations, f"{kind}Clusters")()
    pools = getattr(clusters, f"{kind}NodePools")()
    body = {**MEMBERSHIP, **cluster, version: "1.33.4-gke.1"}
    name = finish(clusters.create(parent=PARENT, body=body, **{f"{kind}ClusterId": "c"}))["name"]
    pool_name = finish(pools.create(parent=name, body=pool, **{f"{kind}NodePoolId": "p"}))["name"]
    assert kubelets() == ["v1.33.4"]
    [listed] = clusters.list(parent="projects/acme/locations/-").execute()[f"{kind}Clusters"]
    assert listed == clusters.get(name=name).execute()
    assert listed.items() >= {**MEMBERSHIP, version: "1.33.4-gke.1", "state": "RUNNING"}.items()
    [listed] = pools.list(parent=name).execute()[f"{kind}NodePools"]
    assert listed == pools.get(name=pool_name).execute()

    finish(pools.patch(name=pool_name, updateMask=mask, body={**larger, "etag": listed["etag"]}))
    assert kubelets() == ["v1.33.4"] * 2
    finish(clusters.patch(name=name, updateMask=version, body={version: "1.34.3-gke.1"}))
    assert kubelets() == ["v1.34.3"] * 2

    flat = json.loads(run("stockman get cluster c -o anthos | tee flat.json"))
    jsonschema.validate(flat, json.loads((SPECS / "schemas/anthos-cluster.json").read_text()))
    assert (flat["name"], flat["nodePools"][0]["replicas"]) == (name, 2)
    assert run("stockman plan -f flat.json") == "No changes.\n"

    finish(pools.delete(name=pool_name))
    finish(clusters.delete(name=name))
    try:
        clusters.get(name=name).execute()
    except HttpError as error:
        assert error.status_code == 404 and name in error.reason
    else:
        raise AssertionError("the cluster is still there")


life(
    "vmware",
    "onPremVersion",
    {"networkConfig": RANGES},
    {"config": {"imageType": "ubuntu_containerd", "replicas": "1"}},
    "config.replicas",
    {"config": {"replicas": "2"}},
)
life(
    "bareMetal",
    "bareMetalVersion",
    {
        "controlPlane": {"controlPlaneNodePoolConfig": hosts(3)},
        "networkConfig": {"islandModeCidr": RANGES},
        "loadBalancer": {"manualLbConfig": {"enabled": True}},
        "storage": {"lvpNodeMountsConfig": VOLUMES, "lvpShareConfig": {"lvpConfig": VOLUMES}},
    },
    hosts(4),
    "nodePoolConfig",
    hosts(4, 5),
)
