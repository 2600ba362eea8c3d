"""The pods and claims of a LeaderWorkerSet, as its controller and webhook would send them to the API server."""

from hashlib import blake2b

import msgspec

from moorage.api.decoding import convert
from moorage.api.gangs.lws import EXCLUSIVE, PREFIX, REVISION, SUBGROUP_EXCLUSIVE, LeaderWorkerSet, make_pod
from moorage.manifests.overlay import to_fields
from moorage.sandbox.controller import Document


class Blueprint:
    """Works from the stored templates, because the typed ones keep only what scheduling reads.

    Raises msgspec.ValidationError.
    """

    def __init__(self, stored: Document) -> None:
        self.lws = convert(stored, LeaderWorkerSet)
        self._stored, self._templates = stored, stored["spec"]["leaderWorkerTemplate"]
        self.size = self.lws.spec.leader_worker_template.size
        self.restart_policy: str = self._templates.get("restartPolicy", "RecreateGroupOnPodRestart")
        self.exclusive_label = self.lws.metadata.annotations.get(EXCLUSIVE)
        self.revision = blake2b(msgspec.json.encode(self._templates, order="sorted"), digest_size=5).hexdigest()

    def leader(self, group: str) -> Document:
        return self._pod(group, 0, self._stored, {})

    def worker(self, group: str, index: int, leader: Document, domain: dict[str, str]) -> Document:
        """`domain` holds the labels that its node must share with the leader's."""
        pod = self._pod(group, index, leader | {"apiVersion": "v1", "kind": "Pod"}, domain)
        pod["metadata"]["annotations"][f"{PREFIX}leader-name"] = leader["metadata"]["name"]
        return pod

    def claims(self, pod_name: str) -> dict[str, Document]:
        """By the name of the pod's volume."""
        claims = {}
        for template in self._templates.get("volumeClaimTemplates", ()):
            metadata = template.get("metadata") or {}
            volume = metadata.get("name", "")
            place = {"name": f"{volume}-{pod_name}", "namespace": self.lws.metadata.namespace}
            claims[volume] = {"metadata": metadata | place, "spec": template.get("spec", {})}
        return claims

    def _pod(self, group: str, index: int, owner: Document, domain: dict[str, str]) -> Document:
        made = make_pod(self.lws, group, index)
        template = self._templates[
            "leaderTemplate" if index == 0 and "leaderTemplate" in self._templates else "workerTemplate"
        ]
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        metadata = (template.get("metadata") or {}) | {
            "name": made.metadata.name,
            "namespace": made.metadata.namespace,
            "labels": made.metadata.labels | {REVISION: self.revision},
            "annotations": made.metadata.annotations | self._annotations(),
            "ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}],
        }
        spec = dict(template.get("spec") or {})
        if made.spec.affinity != self.lws.template_of(index).spec.affinity:
            spec["affinity"] = to_fields(made.spec.affinity)
        if domain:
            spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | domain
        if claims := self.claims(made.metadata.name):
            spec["volumes"] = [each for each in spec.get("volumes") or () if each.get("name") not in claims] + [
                {"name": volume, "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}
                for volume, claim in claims.items()
            ]
        return {"metadata": metadata, "spec": spec}

    def _annotations(self) -> dict[str, str]:
        given = self.lws.metadata.annotations
        annotations = {key: given[key] for key in (EXCLUSIVE, SUBGROUP_EXCLUSIVE) if key in given}
        if policy := self.lws.spec.leader_worker_template.sub_group_policy:
            annotations[f"{PREFIX}subgroup-size"] = str(policy.sub_group_size)
            annotations[f"{PREFIX}subgroup-policy-type"] = policy.sub_group_policy_type
        return annotations
