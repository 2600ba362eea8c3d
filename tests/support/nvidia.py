"""Objects shaped like those of NVIDIA's DRA driver. As a program, it prints a cluster for that driver's samples."""

import json

from tests.support.builders import GPU, document, node, with_metadata

VERSION = "resource.k8s.io/v1"
GPUS, MIGS, CHANNELS = "gpu.nvidia.com", "mig.nvidia.com", "compute-domain-default-channel.nvidia.com"
DOMAINS = "compute-domain.nvidia.com"
ROOT = "resource.kubernetes.io/pcieRoot"
BALANCED = ("1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb")


def classes():
    def of_type(name, driver, type_, **spec):
        expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{type_}'"
        return document(VERSION, "DeviceClass", name, spec={"selectors": [{"cel": {"expression": expression}}], **spec})

    gpus = of_type(GPUS, GPUS, "gpu", extendedResourceName=GPU)
    return [gpus, of_type(MIGS, GPUS, "mig"), of_type(CHANNELS, DOMAINS, "channel")]


def gpus(host, count, product="NVIDIA H100 80GB HBM3"):
    """Two share a PCIe root."""
    return _slice(host, GPUS, [_card(host, index, f"gpu-{index}", "gpu", product, "80Gi") for index in range(count)])


def migs(host, cards, profiles=BALANCED):
    """A100s that have been partitioned beforehand."""

    def partition(index, number, profile):
        name, memory = f"gpu-{index}-mig-{profile.replace('.', '')}-{number}", f"{profile[3:-2]}Gi"
        own = {"profile": profile, "parentUUID": f"GPU-{host}-{index}", "uuid": f"MIG-{host}-{index}-{number}"}
        return _card(host, index, name, "mig", "NVIDIA A100-SXM4-40GB", memory, **own)

    return _slice(host, GPUS, [partition(index, *each) for index in range(cards) for each in enumerate(profiles)])


def channel(host):
    device = {"name": "channel-0", "attributes": {"type": {"string": "channel"}, "id": {"int": 0}}}
    return _slice(host, DOMAINS, [device])


def compute_domain(name, template):
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": template}}}
    return document("resource.nvidia.com/v1beta1", "ComputeDomain", name, "default", spec=spec)


def wanting(count=1, device_class=GPUS, *, same=None, **exactly):
    """A claim's spec."""
    requests = [{"name": "gpu", "exactly": {"deviceClassName": device_class, "count": count, **exactly}}]
    return {"devices": {"requests": requests, "constraints": [{"matchAttribute": same}] if same else []}}


def template(name="gpu", *arguments, **keywords):
    return document(VERSION, "ResourceClaimTemplate", name, "default", spec={"spec": wanting(*arguments, **keywords)})


def device_claim(name, *arguments, **keywords):
    return document(VERSION, "ResourceClaim", name, "default", spec=wanting(*arguments, **keywords))


def from_template(name="gpu"):
    """Keywords for a pod's spec."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def from_claim(name):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}


def holding(stored, *indices):
    """A running pod whose claim comes from a template, and that claim, as a dump shows them."""
    meta, host = stored["metadata"], stored["spec"]["nodeName"]
    name, owner = f"{meta['name']}-gpu-x7k2p", {"name": meta["name"], "uid": meta["uid"]}
    claim = with_metadata(
        allocated(device_claim(name, len(indices)), host, indices, [stored]),
        annotations={"resource.kubernetes.io/pod-claim-name": "gpu"},
        ownerReferences=[{"apiVersion": "v1", "kind": "Pod", "controller": True, **owner}],
    )
    status = {**stored["status"], "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
    return [{**stored, "status": status}, claim]


def allocated(claim, host, indices, users):
    results = [{"request": "gpu", "driver": GPUS, "pool": host, "device": f"gpu-{each}"} for each in indices]
    where = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}]}
    reserved = [
        {"resource": "pods", "name": each["metadata"]["name"], "uid": each["metadata"]["uid"]} for each in users
    ]
    status = {"allocation": {"devices": {"results": results}, "nodeSelector": where}, "reservedFor": reserved}
    return {**with_metadata(claim, uid=claim["metadata"]["name"]), "status": status}


def _card(host, index, name, type_, product, memory, **own):
    texts = {"type": type_, "uuid": f"GPU-{host}-{index}", "productName": product, ROOT: f"pci0000:{index // 2:02}"}
    attributes = {key: {"string": value} for key, value in (texts | own).items()}
    attributes["cudaComputeCapability"] = {"version": "9.0.0" if "H100" in product else "8.0.0"}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def _slice(host, driver, devices):
    pool = {"name": host, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": host, "pool": pool, "devices": devices}
    return document(VERSION, "ResourceSlice", f"{host}-{driver}", spec=spec)


if __name__ == "__main__":
    hosts = [node(name, 64, "512Gi") for name in ("whole", "mig-0", "mig-1")]
    print(json.dumps([*classes(), *hosts, gpus("whole", 8), migs("mig-0", 2), migs("mig-1", 2)]))
