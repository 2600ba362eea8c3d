"""`moorage fleet join`: an account in the member, and its token and a Cluster on the hub."""

import re
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from moorage.api.bundle import API_VERSION
from moorage.api.documents import RBAC, Body, Document, Ref, annotation
from moorage.api.errors import InputError
from moorage.fleet.formats.membership import CLUSTER_ID, LEFT, MEMBER_LABEL, TOKEN_SECONDS
from moorage.fleet.live.tokens import claims_of, kubeconfig_with, request_token
from moorage.install.fleet import HUB_ROLE, member_objects, token_objects
from moorage.install.membership import HUB_ID, IN_MEMBER, Procedure, Side, Step, clusters_on, id_of, member_of
from moorage.install.parts import FLEET
from moorage.kube.kubeconfig import ChosenContext, ClusterSettings, select_from_secret
from moorage.kube.proxies import parse_url
from moorage.kube.tls import data_or_file

USUAL_LIFETIME_SECONDS = 7 * 24 * 3600
_USUAL_NAMESPACE = "kube-system"
_RESOURCES, _SERVER = "moorage.dev/resources", "moorage.dev/server"
_KEY = "kubeconfig"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class Wishes(NamedTuple):
    """What is not given stays as an earlier join left it, so mending a token changes nothing else."""

    name: str
    namespace: str | None
    resources: Sequence[str]
    server: str | None
    lifetime: int | None


class Joining:
    def __init__(self, hub: Side, member: Side, context: ChosenContext, wishes: Wishes) -> None:
        self._hub, self._member, self._context, self._wishes, self._name = hub, member, context, wishes, wishes.name
        self._procedure = Procedure(wishes.name)

    async def plan(self) -> Procedure:
        """It only reads. The Cluster comes last, so the controller never sees half a member."""
        clusters = await clusters_on(self._hub)
        secrets = await self._hub.made_by_join(["Secret"], as_member=False)
        made = await self._member.made_by_join(IN_MEMBER, as_member=True)
        self._require_one_name([*clusters.values(), *secrets], made)
        controller = await self._controllers_namespace()
        namespace = await self._accounts_namespace(made, controller)
        is_new_account = await self._plan_account(namespace, made)
        secret = next((each for each in secrets if member_of(each) == self._name), None)
        wanted, *rights = token_objects(
            self._name, secret["metadata"]["namespace"] if secret else controller, controller
        )
        for each in rights:
            await self._plan_object(self._hub, self._marked(each, {}))
        await self._plan_token(wanted, secret, namespace, is_new_account=is_new_account)
        self._plan_cluster(clusters.get(self._name), Document(wanted).ref)
        return self._procedure

    def _require_one_name(self, on_hub: Sequence[Body], made: Sequence[Body]) -> None:
        name, context = self._name, self._context.context
        if any(annotation(each, HUB_ID) != self._hub.id for each in made):
            raise InputError(
                f"{context} has joined another hub: run `moorage fleet leave` with that one. If that hub is gone, "
                f"delete in {context} the account, roles and bindings with the label {MEMBER_LABEL}"
            )
        names = set(map(member_of, made))
        for each in on_hub:
            known_as = each["metadata"]["name"] if each["kind"] == "Cluster" else member_of(each)
            if id_of(each) == self._member.id:
                names.add(known_as)
            elif known_as == name and id_of(each):
                raise InputError(
                    f"the name {name} already means another cluster than {context}: choose another with --name. If "
                    f"that cluster is gone, run `moorage fleet leave {name} --hub-only`, and delete any Cluster {name}"
                )
            elif known_as == name and (each.get("spec") or {}).get("kubeconfigSecret"):
                raise InputError(
                    f"Cluster {name} has credentials with which the controller has not reached any cluster, so it may "
                    f"mean another than {context}: remove its spec.kubeconfigSecret, or choose another --name"
                )
        if others := sorted(names - {name}):
            raise InputError(f"{context} is already known to the hub as {others[0]}: give --name {others[0]}")

    async def _controllers_namespace(self) -> str:
        binding = await self._hub.find(Ref(RBAC, "ClusterRoleBinding", "", HUB_ROLE)) or {}
        for each in binding.get("subjects") or ():
            if (each["kind"], each["name"]) == ("ServiceAccount", FLEET):
                return str(each["namespace"])
        self._procedure.warnings.append(
            f"`moorage install --fleet-hub` has not been applied to the hub. If you install it outside "
            f"{_USUAL_NAMESPACE}, join again, so that it may renew the token"
        )
        return _USUAL_NAMESPACE

    async def _accounts_namespace(self, made: Sequence[Body], controller: str) -> str:
        earlier = next(filter(None, (each["metadata"].get("namespace") for each in made)), None)
        namespace = self._wishes.namespace or earlier or _USUAL_NAMESPACE
        if earlier and namespace != earlier:
            raise InputError(f"--namespace: the account of {self._name} is in {earlier}; leave before you move it")
        if self._member.id == self._hub.id and namespace == controller:
            raise InputError(
                f"{self._context.context} is the hub itself, whose controller has the account in {namespace}: "
                "name the hub with --context or, if it is to be a member too, give another --namespace"
            )
        if not await self._member.client.find(f"/api/v1/namespaces/{namespace}"):
            raise InputError(f"--namespace: {self._context.context} has no namespace {namespace}")
        return namespace

    async def _plan_account(self, namespace: str, made: Sequence[Body]) -> bool:
        """Returns whether the ServiceAccount is new."""
        resources = sorted(
            {*self._wishes.resources, *(one for each in made for one in annotation(each, _RESOURCES).split())}
        )
        notes = {HUB_ID: self._hub.id} | ({_RESOURCES: " ".join(resources)} if resources else {})
        objects = member_objects(namespace=namespace, resources=resources)
        are_new = [await self._plan_object(self._member, self._marked(each, notes)) for each in objects]
        return are_new[0]

    async def _plan_object(self, side: Side, wanted: Body) -> bool:
        """Returns whether it is new. Someone else's is used as it is, provided that it grants enough."""
        ref = Document(wanted).ref
        if (stored := await side.find(ref)) is None:
            self._procedure.steps.append(side.creating(wanted))
        elif member_of(stored) == self._name:
            change = {key: wanted[key] for key in ("rules", "subjects") if wanted.get(key) != stored.get(key)}
            if change or not _has_notes(stored, wanted):
                meta = {"annotations": wanted["metadata"]["annotations"]}
                self._procedure.steps.append(side.patching(stored, change | {"metadata": meta}))
        elif not _grants(stored) >= _grants(wanted):
            advice = ", or apply `moorage install --fleet-member` again" if side is self._member else ""
            raise InputError(
                f"the {side.title} has a {ref} that join did not make, and that grants too little: delete it{advice}"
            )
        else:
            self._procedure.outcome.append(f"The {side.title}'s own {ref} is used as it is.")
        return stored is None

    async def _plan_token(self, wanted: Body, stored: Body | None, namespace: str, *, is_new_account: bool) -> None:
        hub, member, ref, procedure = self._hub, self._member, Document(wanted).ref, self._procedure
        if stored is None and await hub.find(ref):
            raise InputError(f"the hub has a {ref} that join did not make: delete it, or choose another --name")
        earlier = annotation(stored, TOKEN_SECONDS) if stored else ""
        seconds = self._wishes.lifetime or (int(earlier) if earlier.isdecimal() else USUAL_LIFETIME_SECONDS)
        server = self._wishes.server or (annotation(stored, _SERVER) if stored else "")
        settings = self._settings(server)
        notes = {CLUSTER_ID: member.id, TOKEN_SECONDS: str(seconds)} | ({_SERVER: server} if server else {})
        wanted = self._marked(wanted, notes)
        if stored and not is_new_account and _has_notes(stored, wanted) and await self._is_good(stored, settings):
            return

        async def store() -> None:
            token = await request_token(member.client, namespace, FLEET, seconds)
            data = {"data": {_KEY: b64encode(kubeconfig_with(settings, token)).decode()}}
            meta = {"metadata": {"annotations": notes}}
            await (hub.patching(stored, data | meta) if stored else hub.creating(wanted | data)).take()
            if claims := claims_of(token):
                procedure.outcome.append(f"Its token lasts until {claims.expiry}, and the controller renews it.")
                if (granted := claims.exp - claims.iat) < seconds - 1:
                    procedure.warnings.append(
                        f"{self._context.context} limits a token to {granted / 3600:.3g} h: after an outage of the "
                        "controller that is nearly as long, you must join again"
                    )

        procedure.steps.append(hub.step(f"store a new token in {ref}", store))

    async def _is_good(self, secret: Body, settings: ClusterSettings) -> bool:
        with suppress(InputError):
            held = select_from_secret(b64decode((secret.get("data") or {}).get(_KEY, "")), "")
            claims = claims_of(held.user.token)
            if held.cluster == settings and claims and time.time() < claims.renew_at:
                path, review = "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": held.user.token}}
                return bool((await self._member.client.call("POST", path, review))["status"].get("authenticated"))
        return False

    def _settings(self, server: str) -> ClusterSettings:
        """Only what is public. An address or a proxy may hold a password, and an authority's file a key."""
        own, source, warnings = self._context.cluster, self._context.source, self._procedure.warnings
        url = parse_url(server or self._member.client.connection.server)
        if url.scheme != "https" or not url.host or url.user or url.password or url.query_string:
            raise InputError("--server: the controller needs the member's https:// address, without user or query")
        if own.proxy_url:
            warnings.append(f"{source}: proxy-url is not copied to the hub; the controller follows HTTPS_PROXY")
        if own.insecure_skip_tls_verify:
            warnings.append(f"{source}: insecure-skip-tls-verify is set, so the controller will not verify it either")
        authority = data_or_file(own.certificate_authority_data, own.certificate_authority, source) or b""
        return ClusterSettings(
            str(url).rstrip("/"),
            certificate_authority_data=b"".join(each + b"\n" for each in _CERTIFICATE.findall(authority)),
            insecure_skip_tls_verify=own.insecure_skip_tls_verify,
            tls_server_name=own.tls_server_name,
        )

    def _plan_cluster(self, stored: Body | None, secret: Ref) -> None:
        pointer, notes = {"namespace": secret.namespace, "name": secret.name}, {CLUSTER_ID: self._member.id}
        step: Step | None = None
        if stored is None:
            body = {"apiVersion": API_VERSION, "kind": "Cluster", "metadata": {"name": self._name}}
            step = self._hub.creating(self._marked(body, notes) | {"spec": {"kubeconfigSecret": pointer}})
        elif (
            (stored.get("spec") or {}).get("kubeconfigSecret") != pointer
            or annotation(stored, LEFT)
            or not id_of(stored)
        ):
            change = {
                "metadata": {"annotations": notes | {LEFT: None}},
                "spec": {"kubeconfigSecret": pointer | {"key": None}},
            }
            step = self._hub.patching(stored, change, f"name that Secret in Cluster {self._name}")
        self._procedure.steps += [step] if step else []

    def _marked(self, body: Body, notes: dict[str, str]) -> Body:
        labels = body["metadata"].get("labels", {}) | {MEMBER_LABEL: self._name}
        return body | {"metadata": body["metadata"] | {"labels": labels, "annotations": notes}}


def _has_notes(stored: Body, wanted: Body) -> bool:
    return all(annotation(stored, key) == value for key, value in wanted["metadata"]["annotations"].items())


def _grants(body: Body) -> set[tuple[str, ...]]:
    """Each right of a role, or each account of a binding."""
    fields = ("apiGroups", "resources", "verbs", "resourceNames")
    rights = {one for rule in body.get("rules") or () for one in product(*(rule.get(key) or [""] for key in fields))}
    role = body.get("roleRef", {}).get("name", "")
    return rights | {
        (role, each["kind"], each.get("namespace", ""), each["name"]) for each in body.get("subjects") or ()
    }
