"""A stand-in for the LeaderWorkerSet controller. It creates and deletes pods when the real one would."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from http import HTTPStatus
from urllib.parse import urlencode

import msgspec

from moorage.api.decoding import convert
from moorage.api.documents import Body
from moorage.api.gangs.lws import (
    EXCLUSIVE,
    GROUP_INDEX,
    NAME,
    PREFIX,
    REVISION,
    SIZE,
    SUBGROUP_EXCLUSIVE,
    WORKER_INDEX,
    LeaderWorkerSet,
    make_pod,
)
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.kube.client import ApiError, Client
from moorage.kube.discovery import collection_path
from moorage.kube.timestamps import time_now
from moorage.manifests.overlay import to_fields
from moorage.sandbox.controller import create, path_of

_Group = dict[str, Body]
"""Pods, by their worker index."""
_LEADER = "0"
_RETRY_SECONDS = 2.0


class Blueprint:
    """A set's pods and claims, as its controller and webhook would send them to the API server.

    Works from the stored templates, because the typed ones keep only what scheduling reads.
    Raises msgspec.ValidationError.
    """

    def __init__(self, stored: Body) -> None:
        self.lws = convert(stored, LeaderWorkerSet)
        self._stored, self._templates = stored, stored["spec"]["leaderWorkerTemplate"]
        self.size = self.lws.spec.leader_worker_template.size
        self.restart_policy: str = self._templates.get("restartPolicy", "RecreateGroupOnPodRestart")
        self.exclusive_label = self.lws.metadata.annotations.get(EXCLUSIVE)
        self.revision = blake2b(msgspec.json.encode(self._templates, order="sorted"), digest_size=5).hexdigest()

    def leader(self, group: str) -> Body:
        return self._pod(group, 0, self._stored, {})

    def worker(self, group: str, index: int, leader: Body, domain: dict[str, str]) -> Body:
        """`domain` holds the labels that its node must share with the leader's."""
        pod = self._pod(group, index, leader | {"apiVersion": "v1", "kind": "Pod"}, domain)
        pod["metadata"]["annotations"][f"{PREFIX}leader-name"] = leader["metadata"]["name"]
        return pod

    def claims(self, pod_name: str) -> dict[str, Body]:
        """By the name of the pod's volume."""
        claims = {}
        for template in self._templates.get("volumeClaimTemplates", ()):
            metadata = template.get("metadata") or {}
            volume = metadata.get("name", "")
            place = {"name": f"{volume}-{pod_name}", "namespace": self.lws.metadata.namespace}
            claims[volume] = {"metadata": metadata | place, "spec": template.get("spec", {})}
        return claims

    def _pod(self, group: str, index: int, owner: Body, domain: dict[str, str]) -> Body:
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


class LwsController:
    def __init__(self) -> None:
        self._staffed: dict[str, set[str]] = {}
        """For each set, the uids of the leaders that have had all their workers, so that a missing one was lost."""

    async def reconcile(self, client: Client, identity: Body) -> float | None:
        path = path_of(LeaderWorkerSet, identity)
        groups, stored = await _groups(client, identity), await client.find(path)
        if stored and "deletionTimestamp" in stored["metadata"]:
            return None  # The garbage collector is at work, and may have been asked to orphan the pods.
        owner = stored["metadata"]["uid"] if stored else None
        for group in groups.values():
            await _delete(client, _strays(group, owner))
        if stored is None:
            self._staffed.pop(path, None)
            return None
        staffed = self._staffed.setdefault(path, set())
        staffed &= {group[_LEADER]["metadata"]["uid"] for group in groups.values() if _LEADER in group}
        counts, problem = {}, ""
        try:
            replicas = _Replicas(client, Blueprint(stored), groups, staffed)
            counts = replicas.counts()
            await replicas.tend()
        except (msgspec.ValidationError, ApiError) as error:
            problem = str(error)
        await _report(client, stored, counts, problem)
        return _RETRY_SECONDS if problem else None


class _Replicas:
    """The groups of one set, as one visit finds them."""

    def __init__(self, client: Client, blueprint: Blueprint, groups: dict[str, _Group], staffed: set[str]) -> None:
        self._client, self._blueprint, self._groups, self._staffed = client, blueprint, groups, staffed
        self._wanted = [str(index) for index in range(blueprint.lws.spec.replicas)]
        self._leaders = {
            index: leader
            for index, group in groups.items()
            if (leader := group.get(_LEADER)) and _owner(leader) == blueprint.lws.metadata.uid and _is_alive(leader)
        }
        self._updated = {
            index
            for index, leader in self._leaders.items()
            if leader["metadata"]["labels"].get(REVISION) == blueprint.revision
        }
        self._ready = {index for index in self._leaders if _is_group_ready(groups[index])}

    def counts(self) -> dict[str, int]:
        return {
            "replicas": len(self._leaders),
            "readyReplicas": len(self._ready),
            "updatedReplicas": len(self._updated),
        }

    async def tend(self) -> None:
        for index in self._wanted:
            if index not in self._groups:
                await self._create(self._blueprint.leader(index))
        unwanted = self._unwanted()
        for index, leader in self._leaders.items():
            if index in unwanted or self._must_restart(index):
                await _delete(self._client, [leader])
            elif index in self._updated:
                await self._staff(index, leader)

    def _unwanted(self) -> set[str]:
        outdated = [index for index in self._wanted if index in self._leaders and index not in self._updated]
        next_in_turn = outdated[-1:] if self._ready.issuperset(self._wanted) else []
        return {*(self._leaders.keys() - self._wanted), *(set(outdated) - self._ready), *next_in_turn}

    def _must_restart(self, index: str) -> bool:
        pods, policy = self._groups[index].values(), self._blueprint.restart_policy
        has_started = all(pod["status"]["phase"] != "Pending" for pod in pods)
        return (
            self._leaders[index]["metadata"]["uid"] in self._staffed
            and sum(map(_is_alive, pods)) < self._blueprint.size
            and (policy == "RecreateGroupOnPodRestart" or (policy == "RecreateGroupAfterStart" and has_started))
        )

    async def _staff(self, index: str, leader: Body) -> None:
        blueprint, uid = self._blueprint, leader["metadata"]["uid"]
        if missing := [worker for worker in range(1, blueprint.size) if str(worker) not in self._groups[index]]:
            if (
                blueprint.lws.spec.startup_policy == "LeaderReady"
                and uid not in self._staffed
                and not _is_ready(leader)
            ):
                return
            domain = {}
            if label := blueprint.exclusive_label:
                if not (name := leader["spec"].get("nodeName")):
                    return
                node = await self._client.call("GET", path_of(Node, {"name": name}))
                domain = {label: node["metadata"].get("labels", {}).get(label, "")}
            for worker in missing:
                await self._create(blueprint.worker(index, worker, leader, domain))
        self._staffed.add(uid)

    async def _create(self, pod: Body) -> None:
        for claim in self._blueprint.claims(pod["metadata"]["name"]).values():
            await create(self._client, PersistentVolumeClaim, claim)
        await create(self._client, Pod, pod)


async def _groups(client: Client, identity: Body) -> dict[str, _Group]:
    query = urlencode({"labelSelector": f"{NAME}={identity['name']},{GROUP_INDEX},{WORKER_INDEX}"})
    groups: dict[str, _Group] = defaultdict(dict)
    for pod in (await client.call("GET", f"{collection_path(Pod, identity['namespace'])}?{query}"))["items"]:
        labels = pod["metadata"]["labels"]
        groups[labels[GROUP_INDEX]][labels[WORKER_INDEX]] = pod
    return dict(groups)


def _strays(group: _Group, set_uid: str | None) -> list[Body]:
    """Pods that have ended, and those whose owner is gone or going. Pods that never had one are left alone."""
    leader = group.get(_LEADER)
    leader_uid = leader["metadata"]["uid"] if leader and _is_alive(leader) else None
    return [
        pod
        for pod in group.values()
        if (owner := _owner(pod)) and (owner != (set_uid if pod is leader else leader_uid) or not _is_alive(pod))
    ]


async def _delete(client: Client, pods: Iterable[Body]) -> None:
    for metadata in (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]):
        try:
            await client.call("DELETE", path_of(Pod, metadata), {"preconditions": {"uid": metadata["uid"]}})
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise


async def _report(client: Client, stored: Body, counts: dict[str, int], problem: str) -> None:
    before, wanted, ready = stored.get("status", {}), stored["spec"]["replicas"], counts.get("readyReplicas", 0)
    is_available = not problem and ready >= wanted
    condition = {
        "type": "Available",
        "status": str(is_available),
        "reason": "FailedCreate" if problem else "AllGroupsReady" if is_available else "GroupsProgressing",
        "message": problem or f"{ready} of {wanted} groups are ready",
    }
    since = (each["lastTransitionTime"] for each in before.get("conditions", ()) if each["status"] == str(is_available))
    status = counts | {
        "conditions": [condition | {"lastTransitionTime": next(since, time_now())}],
        "hpaPodSelector": f"{NAME}={stored['metadata']['name']},{WORKER_INDEX}={_LEADER}",
    }
    if before | status != before:
        await client.call("PATCH", f"{path_of(LeaderWorkerSet, stored['metadata'])}/status", {"status": status})


def _owner(pod: Body) -> str | None:
    return next((each["uid"] for each in pod["metadata"].get("ownerReferences", ()) if each.get("controller")), None)


def _is_alive(pod: Body) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] not in ("Succeeded", "Failed")


def _is_ready(pod: Body) -> bool:
    conditions = pod["status"].get("conditions", ())
    return _is_alive(pod) and any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def _is_group_ready(group: _Group) -> bool:
    """By its own size, which a newer template may have changed."""
    size: str | None = group[_LEADER]["metadata"].get("annotations", {}).get(SIZE)
    return str(sum(map(_is_ready, group.values()))) == size
