"""Documents to typed objects: unwrap lists, identify, decode, check spelling, and lay repeats over each other."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, repeat
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from moorage.api import bundle
from moorage.api.decoding import decode
from moorage.api.documents import Document
from moorage.api.errors import InputError
from moorage.api.findings import Code, Finding, object_path, path_of
from moorage.api.kinds import group_of
from moorage.api.meta import LAST_APPLIED, Object
from moorage.api.pod import Pod
from moorage.api.queues.kueue import KueueConfiguration
from moorage.api.salvage import salvage
from moorage.api.taught import Taught
from moorage.manifests import limits
from moorage.manifests.annotations import idle_in_workload, idle_on_pod
from moorage.manifests.batches import documents_in
from moorage.manifests.causes import describe
from moorage.manifests.cluster_info import is_dump_folder, lacks_namespaces
from moorage.manifests.collection import Manifests, Other
from moorage.manifests.documents import Json, JsonDocument, text_at, to_plain
from moorage.manifests.files import files_in, is_folder, read_text, source_name
from moorage.manifests.identity import (
    identify,
    idle_hook,
    is_foreign_to_gangs,
    is_run_on_every_release,
    kind_from_path,
    makes_pods,
)
from moorage.manifests.kind_files import misspellings, near_misses
from moorage.manifests.kueue_configuration import configurations_in, named
from moorage.manifests.older_devices import OLDER_DEVICES, in_current_shape
from moorage.manifests.overlay import is_later_dump, lay_over, to_fields
from moorage.manifests.pods import Parts, PodDecoder, parts_of
from moorage.manifests.spelling import SpellingCheck
from moorage.manifests.volcano_configuration import volcano_configurations_in
from moorage.workloads.kinds import find_type

_NULL = msgspec.Raw(b"null")

TypeName = tuple[str, str]  # apiVersion and kind


class _Header(msgspec.Struct, rename="camel", gc=False):
    """Decodes from any JSON object, Kubernetes' or not."""

    api_version: Any = None
    kind: Any = None
    metadata: msgspec.Raw = _NULL
    items: list[msgspec.Raw] | dict[str, msgspec.Raw] | str | float | bool | None = None


_decode_outline = msgspec.json.Decoder(_Header | list[msgspec.Raw] | str | float | bool | None).decode
_spelling_check = cache(SpellingCheck)


def read_manifests(
    paths: Sequence[str | os.PathLike[str]],
    *,
    recursive: bool = False,
    namespace: str = "default",
    base: Manifests | None = None,
) -> Manifests:
    """Read files, folders and `-` (standard input), laid over `base`, which is left as it was. Raises InputError."""
    reader = _Reader(namespace, base)
    for path in paths:
        reader.read_path(os.fspath(path), recursive=recursive)
    return reader.finish()


def manifests_from(
    documents: Iterable[Mapping[str, Any] | bytes],
    *,
    source: str,
    namespace: str = "default",
    base: Manifests | None = None,
) -> Manifests:
    """As `read_manifests`, from objects or lists in memory, each a mapping or its JSON."""
    reader = _Reader(namespace, base)
    for document in documents:
        try:
            json = document if isinstance(document, bytes) else msgspec.json.encode(document, enc_hook=_as_dict)
        except RecursionError:
            raise InputError(f"{source}: {limits.TOO_DEEP}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{source}: {error}") from None
        reader.read(JsonDocument(json, source), in_folder=False)
    return reader.finish()


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a Kubernetes object")


class _Reader:
    """Its private methods raise ValueError or RecursionError, which `_refuse` ties to a file and an object."""

    def __init__(self, namespace: str, base: Manifests | None) -> None:
        self._namespace = namespace
        self._manifests = Manifests(base)
        self._others = {_other_key(other, -n): other for n, other in enumerate(self._manifests.others, 1)}
        self._pods = PodDecoder()
        taught = self._manifests.kinds
        self._identify = cache(lambda *name: (taught[name], "") if name in taught else identify(*name))
        self._generated: Counter[str] = Counter()
        self._warned_at: dict[str, list[str]] = {}
        self._foreign_files: dict[str, None] = {}
        self._objects_and_lists = 0
        self._lists: Counter[str] = Counter()

    def read_path(self, path: str, *, recursive: bool) -> None:
        in_folder, at_start = is_folder(path), self._objects_and_lists
        if in_folder:
            self._manifests.folders.append(path)
            recursive = recursive or is_dump_folder(path)
        self._lists.clear()
        for file in files_in(path, recursive=recursive) if in_folder else [path]:
            before = self._objects_and_lists
            self._manifests.files.append(file)
            for document in documents_in(file):
                self.read(document, in_folder=in_folder)
            is_empty = self._objects_and_lists == before and file not in self._foreign_files
            # A support bundle writes an empty list as null.
            if is_empty and not (in_folder and file.endswith(".json") and read_text(file).strip() == "null"):
                self.doubt(Code.EMPTY, source_name(file), source_name(file), "there are no objects in it")
        if in_folder and self._objects_and_lists == at_start:
            self._manifests.doubts.append(Finding(Code.EMPTY, path, "there are no objects in it"))
        if lacks_namespaces(self._lists):
            why = "the pods of most namespaces are missing: run `kubectl cluster-info dump` with --all-namespaces"
            self.doubt(Code.UNREAD, source_name(path), source_name(path), why)

    def read(self, document: JsonDocument, *, in_folder: bool) -> None:
        self._read_value(document, document.json, document.location, ("", ""), in_folder)

    def warn(self, origin: str, message: str) -> None:
        self._warned_at.setdefault(message, []).append(origin)

    def doubt(self, code: Code, about: str, origin: str, message: str) -> None:
        self.warn(origin, message)
        self._manifests.doubts.append(Finding(code, about, message if origin == about else f"{origin}: {message}"))

    def finish(self) -> Manifests:
        manifests = self._manifests
        manifests.others = list(self._others.values())
        for message, origins in self._warned_at.items():
            more = f" (and {len(origins) - 1} more like it)" if len(origins) > 1 else ""
            manifests.warnings.append(f"{origins[0]}: {message}{more}")
        if files := list(self._foreign_files):
            more = f" and {len(files) - 3} more" if len(files) > 3 else ""
            manifests.warnings.append(f"skipped what is not a Kubernetes object in {', '.join(files[:3])}{more}")
        return manifests

    def _read_value(
        self, document: JsonDocument, json: Json, location: str, implied: TypeName, in_folder: bool
    ) -> None:
        """The general path, for a document or an item of any shape."""
        try:
            outline = _decode_outline(json)
            if isinstance(outline, list) and json is document.json:
                self._read_items(document, outline, kind_from_path(document.source), in_folder)
            elif outline is not None:
                header = outline if isinstance(outline, _Header) else _Header()
                has_metadata = header.metadata != _NULL
                api_version, kind = (
                    given if given and isinstance(given, str) else fallback if has_metadata else ""
                    for given, fallback in zip((header.api_version, header.kind), implied, strict=True)
                )
                may_be_list = kind.endswith("List") or (kind and isinstance(header.items, list))
                is_plain_list = kind == "List" and not group_of(api_version)
                if is_plain_list or (may_be_list and not text_at(json, "metadata", "name")):
                    item_kind = kind.removesuffix("List") if kind.endswith("List") else ""
                    self._read_list(document, json, header, (api_version, item_kind), in_folder)
                elif kind:
                    self._objects_and_lists += 1
                    self._read_object(json, parts_of(json), location, api_version, kind)
                elif in_folder and not (api_version and has_metadata):
                    self._foreign_files[document.source] = None
                else:
                    raise ValueError("kind: missing, so this is not a Kubernetes object")
        except (ValueError, RecursionError) as error:
            raise self._refuse(error, document, json, location, implied) from None

    def _read_list(
        self, document: JsonDocument, json: Json, header: _Header, implied: TypeName, in_folder: bool
    ) -> None:
        if json is not document.json:
            raise ValueError("a list cannot be an item of a list")
        self._lists[implied[1]] += 1
        self._objects_and_lists += 1
        if isinstance(header.items, list):
            self._read_items(document, header.items, implied if implied[1] else ("", ""), in_folder)
        elif header.items is not None:
            raise ValueError("items: expected a list")
        elif "items" not in to_plain(json) and not implied[1]:
            raise ValueError("items: missing")

    def _read_items(self, document: JsonDocument, items: list[msgspec.Raw], implied: TypeName, in_folder: bool) -> None:
        self._objects_and_lists += 1
        locations = chain((f"{document.source}:{line}" for line in document.item_lines or ()), repeat(document.source))
        for json, location in zip(items, locations, strict=False):
            parts = parts_of(json)
            api_version, kind = parts.api_version or implied[0], parts.kind or implied[1]
            if parts.metadata is None or not kind or kind.endswith("List"):
                self._read_value(document, json, location, implied, in_folder)
                continue
            try:
                self._read_object(json, parts, location, api_version, kind)
            except (ValueError, RecursionError) as error:
                raise self._refuse(error, document, json, location, implied) from None

    def _read_object(self, json: Json, parts: Parts, location: str, api_version: str, kind: str) -> None:
        type_, outdated = self._identify(api_version, kind)
        obj: Object
        meta = parts.metadata
        if kind == "Bundle" and group_of(api_version) == "moorage.dev":
            self._read_bundle(json, location, api_version)
            return
        if (meta is None or meta.annotations) and (hook := idle_hook(json, meta)):
            self._keep_hook(_other(bytes(json), location, api_version, kind), hook, is_known=type_ is not None)
            return
        if type_ is None:
            self._keep_other(json := bytes(json), location, api_version, kind)
            if kind == "ConfigMap":
                for each in (*configurations_in(json, location), *volcano_configurations_in(json, location)):
                    self.read(each, in_folder=False)
            return
        if type_ is KueueConfiguration:
            json = named(json)
        elif api_version == OLDER_DEVICES:
            json = in_current_shape(json)
        try:
            if type_ is Pod and meta is not None:
                obj, mistakes = self._pods.decode(json, meta, parts)
                if obj.metadata.annotations and obj.is_new:
                    mistakes = (*mistakes, *idle_on_pod(obj.metadata.annotations))
            else:
                obj = decode(json, type_)
                mistakes = _spelling_check(type_).mistakes(json) + idle_in_workload(json) if obj.is_new else ()
                if isinstance(obj, Taught) and obj.is_new:
                    mistakes += tuple(f"its pod set's {each}" for each in misspellings(obj.derived.plain))
                    mistakes += tuple(near_misses(obj))
        except msgspec.ValidationError as error:
            obj = _salvaged(json, type_, error)
            mistakes = (f"{obj.unreadable}; {_consequence(obj)}",)
        if not obj.metadata.name:
            json = self._with_generated_name(json, obj)
            obj = decode(json, type_)
        # The metadata was only just decoded, so nothing shares it yet.
        if obj.namespaced != bool(obj.metadata.namespace):
            force_setattr(obj.metadata, "namespace", self._namespace if obj.namespaced else "")
        if not self._manifests.add(obj, json, location):
            self._lay_over_earlier(obj, json, location)
        if outdated or mistakes:
            self._note_faults(obj, outdated, mistakes)

    def _note_faults(self, obj: Object, outdated: str, mistakes: Sequence[str]) -> None:
        for warning in (outdated, *mistakes) if outdated else mistakes:
            if obj.is_new:
                code = Code.UNSUPPORTED if warning is outdated else Code.MISSPELT
                self.doubt(code, path_of(obj), self._manifests.origin(obj), warning)
            else:
                self.warn(self._manifests.origin(obj), warning)

    def _read_bundle(self, json: Json, location: str, api_version: str) -> None:
        if api_version != bundle.API_VERSION:
            raise ValueError(f"apiVersion: expected {bundle.API_VERSION}")
        meta = decode(json, Object).metadata
        metadata = {"name": meta.name, "namespace": meta.namespace or self._namespace}
        head = {"apiVersion": api_version, "kind": "Bundle", "metadata": metadata}
        wrapper = Document(to_plain(json) | head, location)
        items = bundle.unwrap(wrapper)
        if not items:
            about = object_path(metadata["namespace"], "Bundle", meta.name)
            self.doubt(Code.EMPTY, about, wrapper.origin, "spec.objects: there are no objects in it")
        for body, where in items:
            self.read(JsonDocument(msgspec.json.encode(body), where), in_folder=False)

    def _lay_over_earlier(self, obj: Object, json: Json, location: str) -> None:
        raw = self._manifests.raw(obj)
        earlier = to_plain(raw) if raw else to_fields(self._manifests.find(type(obj), obj.key))
        given = to_plain(json)
        merged_json = msgspec.json.encode(lay_over(earlier, given, type(obj)))
        try:
            merged = decode(merged_json, type(obj))
        except msgspec.ValidationError as error:
            merged = _salvaged(merged_json, type(obj), error)
        force_setattr(merged.metadata, "namespace", obj.metadata.namespace)
        stored = self._manifests.find(type(obj), obj.key)
        if type(stored) is Pod and obj.is_new and not is_run_on_every_release(given):
            self._manifests.edited_pods.setdefault(obj.key, stored)
        self._manifests.replace(merged, merged_json, location, is_later_dump=is_later_dump(earlier, given))

    def _with_generated_name(self, json: Json, obj: Object) -> bytes:
        """Each such object is a new one. Its name depends only on how many with that prefix came before it."""
        prefix = obj.metadata.generate_name
        if not prefix:
            raise ValueError("metadata.name: missing")
        scope = f"{obj.metadata.namespace or self._namespace}/" if obj.namespaced else ""
        fields = to_plain(json)
        while True:
            self._generated[prefix] += 1
            name = f"{prefix}{zlib.crc32(b'%d' % self._generated[prefix]) % 16**5:05x}"
            if self._manifests.find(type(obj), scope + name) is None:
                fields["metadata"]["name"] = name
                return msgspec.json.encode(fields)

    def _keep_hook(self, other: Other, hook: str, *, is_known: bool) -> None:
        self._others[_other_key(other, len(self._others))] = other
        if is_known or makes_pods(other.api_version, other.kind, other.raw):
            why = f"takes no room, because Helm neither installs nor upgrades a {hook} hook"
            self.warn(f"{other.location}: {other.kind} {other.name}", why)

    def _keep_other(self, json: bytes, location: str, api_version: str, kind: str) -> None:
        other = _other(json, location, api_version, kind)
        key = _other_key(other, len(self._others))
        earlier = self._others.get(key)
        is_pod_maker, unplanned = makes_pods(api_version, kind, json), self._manifests.unplanned
        namespace, name = other.namespace or self._namespace, other.name or text_at(json, "metadata", "generateName")
        if earlier is None and is_pod_maker:
            earlier = self._others.pop(_other_key(other._replace(namespace=namespace), len(self._others)), None)
        if earlier and earlier.exists:
            other = other._replace(exists=True)
        was_unplanned = earlier is not None and earlier in unplanned
        if is_pod_maker or was_unplanned:
            other = other._replace(is_stored=_is_as_stored(other, earlier))
            if earlier and was_unplanned:
                unplanned.remove(earlier)
            unplanned.append(other)
            if not other.is_stored and not (earlier and was_unplanned and not earlier.is_stored):
                why = f"{api_version} {kind} is not known"
                self._manifests.warnings.append(f"{location}: {kind} {namespace}/{name}: not planned, because {why}")
        elif is_foreign_to_gangs(api_version, kind):
            origin, why = f"{location}: {kind} {other.name}", f"ignored, because {api_version} {kind} is not supported"
            if text_at(json, "metadata", "uid"):
                self.warn(origin, why)
            else:
                self.doubt(Code.UNSUPPORTED, object_path(namespace, kind, name), origin, why)
        self._others[key] = other

    def _refuse(
        self, error: Exception, document: JsonDocument, json: Json, location: str, implied: TypeName
    ) -> InputError:
        if location == document.source and document.item_lines is None:
            location = document.search_for(json)
        if isinstance(error, RecursionError):
            return InputError(f"{location}: {limits.TOO_DEEP}")
        kind = text_at(json, "kind") or implied[1]
        name = "/".join(filter(None, (text_at(json, "metadata", "namespace"), text_at(json, "metadata", "name"))))
        cause = describe(error, json, find_type(text_at(json, "apiVersion") or implied[0], kind))
        return InputError(": ".join(filter(None, (location, f"{kind} {name}".strip(), cause))))


def _salvaged(json: Json, kind: type[Object], error: msgspec.ValidationError) -> Object:
    """A manifest can be corrected, so it is refused. What a cluster has stored is a fact."""
    is_stored = text_at(json, "metadata", "uid") and text_at(json, "metadata", "name")
    if not is_stored or str(error).endswith("`$.spec.nodeName`"):  # Nothing would say whose room such a pod takes.
        raise error
    return salvage(json, kind, ValueError(describe(error, json, kind)))


def _consequence(salvaged: Object) -> str:
    if isinstance(salvaged, Pod):
        return "it still takes its room" if salvaged.spec.node_name else "it stays pending"
    return "the answer does without what cannot be read"


def _is_as_stored(other: Other, earlier: Other | None) -> bool:
    """It comes from a cluster, or is a manifest that asks for just what was applied before."""
    if earlier is None:
        return bool(text_at(other.raw, "metadata", "uid"))
    specs = [to_plain(earlier.raw).get("spec")]
    with suppress(ValueError, AttributeError):
        specs.append(to_plain(text_at(earlier.raw, "metadata", "annotations", LAST_APPLIED).encode()).get("spec"))
    return earlier.is_stored and to_plain(other.raw).get("spec") in specs


def _other(json: bytes, location: str, api_version: str, kind: str) -> Other:
    namespace, name, uid = (text_at(json, "metadata", field) for field in ("namespace", "name", "uid"))
    return Other(api_version, kind, namespace, name, json, location, exists=bool(uid))


def _other_key(other: Other, serial: int) -> tuple[str, str, str, str | int]:
    return group_of(other.api_version), other.kind, other.namespace, other.name or serial
