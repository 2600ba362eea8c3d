"""The quick way to decode pods, which are most of any large input."""

from sys import intern

import msgspec
from msgspec.structs import force_setattr

from moorage.api.decoding import decode
from moorage.api.meta import Model, ObjectMeta
from moorage.api.pod import Pod, PodSpec, PodStatus
from moorage.manifests.documents import Json
from moorage.manifests.spelling import SpellingCheck

_MEMO_ENTRIES = 4096
_NOT_GIVEN = msgspec.Raw(b"{}")
_NO_STATUS = PodStatus()
_NO_ANNOTATIONS: dict[str, str] = {}
_ALIKE_IN_METADATA = ("generate_name", "namespace", "labels", "annotations", "owner_references")
_ALIKE_IN_SPEC = (
    "containers",
    "init_containers",
    "node_selector",
    "affinity",
    "tolerations",
    "topology_spread_constraints",
)
_ALIKE_IN_STATUS = (
    "phase",
    "conditions",
    "container_statuses",
    "init_container_statuses",
    "resources",
    "allocated_resources",
)


class Parts(msgspec.Struct, rename="camel", gc=False):
    """Enough to recognise any object, and most of the work if it is a pod."""

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta | None = None
    spec: msgspec.Raw = _NOT_GIVEN
    status: msgspec.Raw = _NOT_GIVEN


_decode_parts = msgspec.json.Decoder(Parts).decode


def parts_of(json: Json) -> Parts:
    """All empty unless the JSON is a plainly well-formed object."""
    try:
        return _decode_parts(json)
    except msgspec.ValidationError:
        return Parts()


class _Spec(msgspec.Struct, gc=False):
    decoded: PodSpec
    mistakes: tuple[str, ...] | None = None
    """None until a new pod has this spec."""


class PodDecoder:
    """Replicas have the same spec, byte for byte. It is decoded and checked once, and they share it.

    Those in a dump differ by their node and their token's volume, so they share what is equal once it is decoded.
    """

    def __init__(self) -> None:
        self._specs: dict[bytes, _Spec] = {}
        self._first_replicas: dict[str, Pod] = {}
        self._labels: dict[tuple[str, ...], dict[str, str]] = {}
        self._spec_check = SpellingCheck(Pod, only="spec")
        self._rest_check = SpellingCheck(Pod, leaving_out="spec")

    def decode(self, json: Json, metadata: ObjectMeta, parts: Parts) -> tuple[Pod, tuple[str, ...]]:
        """The pod, and the mistakes in its spelling."""
        spec_json = bytes(parts.spec)
        try:
            spec = self._specs.get(spec_json) or self._new_spec(spec_json, metadata)
            status = _NO_STATUS if parts.status is _NOT_GIVEN else decode(parts.status, PodStatus)
            pod = Pod(metadata, spec.decoded, status)
        except msgspec.ValidationError:
            pod = decode(json, Pod)  # Allows a null spec or status, and names a wrong field from the top.
            spec = _Spec(pod.spec)
        if metadata.uid:
            if metadata.generate_name:
                self._share_with_replicas(pod)
            return pod, ()
        self._share_parts(metadata)
        if spec.mistakes is None:
            spec.mistakes = self._spec_check.mistakes(spec_json)
        return pod, self._rest_check.mistakes(json) + spec.mistakes

    def _new_spec(self, json: bytes, metadata: ObjectMeta) -> _Spec:
        spec = _Spec(decode(json, PodSpec))
        if not (spec.decoded.node_name and metadata.generate_name):
            if len(self._specs) >= _MEMO_ENTRIES:
                self._specs.clear()
            self._specs[json] = spec
        return spec

    def _share_parts(self, metadata: ObjectMeta) -> None:
        """Every later pass over the pods reads these, and would otherwise fetch a copy from memory for each."""
        labels = metadata.labels
        if len(self._labels) >= _MEMO_ENTRIES:
            self._labels.clear()
        force_setattr(metadata, "labels", self._labels.setdefault((*labels, *labels.values()), labels))
        force_setattr(metadata, "namespace", intern(metadata.namespace))
        if not metadata.annotations:
            force_setattr(metadata, "annotations", _NO_ANNOTATIONS)

    def _share_with_replicas(self, pod: Pod) -> None:
        first = self._first_replicas.setdefault(pod.metadata.generate_name, pod)
        if first.metadata.namespace != pod.metadata.namespace:
            self._first_replicas[pod.metadata.generate_name] = pod
        elif first is not pod:
            _share(pod.metadata, first.metadata, _ALIKE_IN_METADATA)
            _share(pod.spec, first.spec, _ALIKE_IN_SPEC)
            _share(pod.status, first.status, _ALIKE_IN_STATUS)


def _share(part: Model, model: Model, fields: tuple[str, ...]) -> None:
    for field in fields:
        if (value := getattr(model, field)) == getattr(part, field):
            force_setattr(part, field, value)
