"""Wakes the bindings that wait for volumes, each only when something of its own has changed."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.framework.internal_plugin import Binding


class StorageNews:
    def __init__(self) -> None:
        self._listeners: dict[tuple[str, str], set[asyncio.Event]] = {}

    @contextmanager
    def about(self, binding: Binding) -> Iterator[asyncio.Event]:
        """An event that is set when the binding's node, claims or their volumes change."""
        news = asyncio.Event()
        subjects = {
            (Node.kind, binding.node),
            *((PersistentVolumeClaim.kind, each.claim.key) for each in binding.allocations),
        }
        for subject in subjects:
            self._listeners.setdefault(subject, set()).add(news)
        try:
            yield news
        finally:
            for subject in subjects:
                self._listeners[subject].remove(news)
                if not self._listeners[subject]:
                    del self._listeners[subject]

    def note(self, source: Object) -> None:
        """The engine has taken in a change to this object."""
        if not self._listeners:
            return
        subject = source.kind, source.key
        if isinstance(source, PersistentVolume) and (claim := source.spec.claim_ref):
            subject = PersistentVolumeClaim.kind, f"{claim.namespace}/{claim.name}"
        for news in self._listeners.get(subject, ()):
            news.set()
