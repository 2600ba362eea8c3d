"""The faults of the soak. They come in a shuffled order, each once before any comes again."""

import random
from collections import Counter
from collections.abc import Callable

from tests.support.proxy import LIST, WATCH, FaultProxy, Rule

_WRITE, _BIND = "POST|PATCH|PUT|DELETE", "/binding"
_CLAIMS = "/resourceclaims|/persistentvolume"
_WATCHED = (
    "/pods",
    "/nodes",
    "/podgroups",
    "/namespaces",
    "/resource(claims|slices)",
    "/persistentvolume",
    "queues",
    "",
)


class Faults:
    def __init__(self, proxy: FaultProxy, seed: int) -> None:
        self._proxy, self._random = proxy, random.Random(seed)
        self._struck = Counter[str]()
        self._rules: list[tuple[str, Rule]] = []
        self._to_come: list[str] = []
        self._faults: dict[str, Callable[[], int | Rule]] = {
            "cut watches": lambda: proxy.cut_watches(self._random.choice(_WATCHED)),
            # A silent watch is given up only after half a minute. If it were the pods', little else would happen.
            "silent watches": lambda: proxy.stall_watches(self._random.choice(_WATCHED[:-1])),
            "410 in a watch": lambda: proxy.expire_watches(self._random.choice(_WATCHED)),
            "503 to a list or watch": lambda: proxy.answer("GET", f"{LIST}|{WATCH}", 503, count=4),
            "429": lambda: proxy.answer(".*", "", 429, retry_after=1, count=10),
            "500 to a write": lambda: proxy.answer(_WRITE, "", 500, count=10),
            "504 to a bind": lambda: proxy.answer("POST", _BIND, 504, count=3),
            "lost reply to a bind": lambda: proxy.lose_reply("POST", _BIND, count=3),
            "lost reply to a write": lambda: proxy.lose_reply(_WRITE, "/pods/|/podgroups/|/leases/", count=8),
            "lost reply about a claim": lambda: proxy.lose_reply(_WRITE, _CLAIMS, count=4),
            "late write of a claim": lambda: proxy.hold(_WRITE, _CLAIMS, seconds=3, count=4),
            "lost reply about a move": lambda: proxy.lose_reply(_WRITE, "/eviction|/configmaps/", count=3),
            "late bind": lambda: proxy.hold("POST", _BIND, seconds=3, count=3),
        }

    def inject(self) -> None:
        self._to_come = self._to_come or self._random.sample(list(self._faults), len(self._faults))
        name = self._to_come.pop()
        outcome = self._faults[name]()
        if isinstance(outcome, Rule):
            self._rules.append((name, outcome))
        else:
            self._struck[name] += outcome
        self._proxy.requests.clear()

    def restart_server(self) -> None:
        self._proxy.plane.restart_api_server()
        self._struck["restarts of the API server"] += 1

    def struck(self) -> dict[str, int]:
        """How many requests each fault has hit."""
        hits = {name: sum(rule.hits for each, rule in self._rules if each == name) for name in self._faults}
        return {name: hits.get(name, 0) + self._struck[name] for name in [*hits, "restarts of the API server"]}
