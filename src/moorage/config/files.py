"""Finding a scheduler configuration, and the Policy it may name, among a file's documents and ConfigMaps."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from moorage.api.config.model import Configuration
from moorage.api.config.older import PolicyConfigMap, PolicyFile
from moorage.api.config.policy import translate_policy
from moorage.api.config.reading import is_configuration, is_policy, read_configuration
from moorage.api.errors import InputError
from moorage.manifests import parse_documents, read_documents
from moorage.manifests.files import is_file

# A ConfigMap may hold scripts and other text that is not YAML, so only values with these marks are parsed.
_MARKS = re.compile(r"""KubeSchedulerConfiguration|\bkind["']?\s*:\s*["']?Policy|\b(predicates|priorities)["']?\s*:""")


class _Found(NamedTuple):
    """A configuration or a Policy, and the ConfigMap and key that held it, if any."""

    location: str
    document: Mapping[str, Any]
    namespace: str = ""
    config_map: str = ""
    key: str = ""


class ConfigurationFile:
    def __init__(self, path: str, fetch_config_map: Callable[[str, str], Mapping[str, Any]] | None) -> None:
        self._path = path
        self._fetch_config_map = fetch_config_map
        self._found = list(_search(read_documents(path)))
        self._unused_policies = [each for each in self._found if is_policy(each.document)]
        self._warnings: list[str] = []

    @property
    def names_its_profiles(self) -> bool:
        documents = [each.document for each in self._found if is_configuration(each.document)]
        places = [place for each in documents for place in (each, *(each.get("profiles") or ()))]
        return any(place and place.get("schedulerName") for place in places)

    @property
    def kubeconfig(self) -> str | None:
        """`clientConnection.kubeconfig`, which is needed to fetch a Policy before the rest can be loaded."""
        for each in self._found:
            match each.document:
                case {"clientConnection": {"kubeconfig": str(path)}} if path:
                    return path
        return None

    def load(self) -> tuple[Configuration, list[str]]:
        candidates = [each for each in self._found if is_configuration(each.document)] or self._found
        if not candidates:
            raise InputError(f"{self._path}: holds no KubeSchedulerConfiguration or Policy, bare or in a ConfigMap")
        try:
            main = _only(candidates)
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None
        try:
            configuration = read_configuration(main.document, self._load_policy, self._warnings.append)
        except InputError as error:
            raise InputError(f"{main.location}: {error}") from None
        warnings = [f"{main.location}: {warning}" for warning in dict.fromkeys(self._warnings)]
        for policy in self._unused_policies:
            if policy is not main:
                warnings.append(f"{policy.location}: this Policy is ignored: the configuration does not name it")
        return configuration, warnings

    def _load_policy(self, source: PolicyFile | PolicyConfigMap) -> Configuration:
        found = _only(self._in_file(source) if isinstance(source, PolicyFile) else self._in_config_map(source))
        self._unused_policies = [each for each in self._unused_policies if each is not found]
        try:
            return translate_policy(found.document, self._warnings.append)
        except InputError as error:
            raise InputError(f"its Policy, {found.location}: {error}") from None

    def _in_file(self, source: PolicyFile) -> list[_Found]:
        """The path is one inside the scheduler's container, where a ConfigMap's key is mounted as a file."""
        name, folder = PurePosixPath(source.path).name, Path(self._path).parent
        if given := [each for each in self._unused_policies if each.key in (name, "")]:
            return given
        for path in (folder / name, folder / source.path):
            if is_file(path) and (policies := _policies(read_documents(str(path)))):
                return policies
        raise InputError(f"algorithmSource.policy.file: found no Policy at {source.path} or {folder / name}")

    def _in_config_map(self, source: PolicyConfigMap) -> list[_Found]:
        title = f"ConfigMap {source.namespace}/{source.name}"
        policies = [
            each
            for each in self._unused_policies
            if each.config_map in (source.name, "") and each.namespace in (source.namespace, "")
        ]
        if not policies and self._fetch_config_map:
            fetched = {**self._fetch_config_map(source.namespace, source.name), "kind": "ConfigMap"}
            policies = _policies([("the cluster", fetched)])
        if not policies:
            advice = "" if self._fetch_config_map else "; add that ConfigMap to this file"
            raise InputError(f"algorithmSource.policy.configMap: found no Policy in {title}{advice}")
        return [each for each in policies if each.key == "policy.cfg"] or policies


def _only(candidates: list[_Found]) -> _Found:
    if len(candidates) > 1:
        places = "; ".join(each.location for each in candidates)
        raise InputError(f"expected one scheduler configuration, found {len(candidates)}: {places}")
    return candidates[0]


def _policies(documents: Iterable[tuple[str, object]]) -> list[_Found]:
    return [each for each in _search(documents) if is_policy(each.document)]


def _search(documents: Iterable[tuple[str, object]]) -> Iterator[_Found]:
    for location, document in documents:
        match document:
            case {"kind": "ConfigMap", "metadata": dict(metadata), "data": dict(data)}:
                namespace, name = metadata.get("namespace") or "", metadata.get("name") or ""
                for key, text in data.items():
                    if isinstance(text, str) and _MARKS.search(text):
                        for each in _search(parse_documents(text, f"{location}: ConfigMap {name}, {key}")):
                            yield each._replace(namespace=namespace, config_map=name, key=key)
            case {"items": list(items)}:
                yield from _search((location, item) for item in items)
            case dict() if is_configuration(document) or is_policy(document):
                yield _Found(location, document)
