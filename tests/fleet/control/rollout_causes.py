"""For the random faults: new versions, of which some never start and some answer with errors."""

import random

from tests.fleet.control.trials import DEADLINE, ERRORS, ErrorRates, image_of
from tests.support.builders import with_spec

_STEPS = [{"pauseSeconds": 1}, {"pauseSeconds": 2, "condition": ERRORS}]
POLICIES = {"canaried": {"weights": {"a": 2, "b": 1, "c": 1}, "canary": {"steps": _STEPS}}}
_KINDS = {"canaried": ["good", "broken", "erring", "erring"], "roomy": ["good", "broken"]}
_LAST_GOOD = "moorage.dev/last-good"


def is_bad(body):
    return str(image_of(body)).startswith(("broken", "erring"))


class Versions:
    def __init__(self, storm, seed, stale_seconds):
        self.storm, self.fleet, self.random = storm, storm.fleet, random.Random(f"versions {seed}")
        self.names, self.stale_seconds = [name for name in storm.names if name in _KINDS], stale_seconds
        self.errors = ErrorRates(self.fleet, "canaried")
        self.unsure_at = dict.fromkeys([*self.fleet.links, *self.names], 0)
        """When each cluster was last cut off, and each workload last had no good version on record."""
        self.fleet.observers.append(self.stops_at_one_member)

    def with_version(self, workload):
        """A scale changes nothing else."""
        name = workload["metadata"]["name"]
        if name not in self.names:
            return workload
        template = (self.fleet.hub.get(name) or workload)["spec"]["template"]
        return with_spec(workload, template=template, progressDeadlineSeconds=DEADLINE)

    def strike(self):
        for name in (each for each in self.names if self.fleet.hub.get(each)):
            match self.random.randrange(8):
                case 0 | 1 | 2 if self.fleet.now > self.unsure_at[name] + self.stale_seconds:
                    self.release(name, f"{self.random.choice(_KINDS[name])}-{self.fleet.now}")
                case 3:
                    self.retry(name)
                case 4:
                    self.errors.age = 1000
                case 5 | 6:
                    self.errors.age = 0

    def release(self, name, image):
        self.errors.by_image[image] = 0.5 * image.startswith("erring")
        containers = [self.fleet.hub.get(name)["spec"]["template"]["spec"]["containers"][0] | {"image": image}]
        self.fleet.hub.edit(name, {"spec": {"template": {"spec": {"containers": containers}}}})

    def retry(self, name):
        if self.fleet.status(name):
            retry = {"metadata": {"annotations": {"moorage.dev/retry": "true"}}}
            self.fleet.hub.edit(f"{name}-deployment", retry, "Placement")

    def check(self):
        """After each tick."""
        fleet = self.fleet
        self.unsure_at |= {name: fleet.now for name, link in fleet.links.items() if link.cut_at is not None}
        for name in self.names:
            placement = fleet.hub.get(f"{name}-deployment", "Placement")
            if not (fleet.hub.get(name) and placement and _LAST_GOOD in placement["metadata"].get("annotations", ())):
                self.unsure_at[name] = fleet.now

    def stops_at_one_member(self, write, before, _):
        """Another may still have it only if it has lost its share, or has not been in reach to be put back."""
        fleet, name = self.fleet, write.ref.name
        if name in self.names and is_bad(write.body) and image_of(before) != image_of(write.body):
            for member, (share, _) in self.storm.shares(name).items():
                is_in_reach = fleet.now > self.unsure_at[member] + self.stale_seconds
                is_told = write.body["metadata"]["annotations"]["moorage.dev/revision"] == self._told(name, member)
                assert member == write.cluster or not (share and is_in_reach and is_told), (
                    f"{image_of(write.body)} went past the canary"
                )

    def _told(self, name, member):
        return next(each.get("revision") for each in self.fleet.status(name)["clusters"] if each["name"] == member)

    def calm_down(self):
        self.errors.age = 0

    def has_settled(self, name):
        """A good version that the faults made fail is tried again."""
        status, placement = self.fleet.status(name), self.fleet.hub.get(f"{name}-deployment", "Placement")
        if "moorage.dev/rollout" not in placement["metadata"].get("annotations", ()):
            return status["reason"] in ("Settled", "Conflict")
        if status["reason"] == "Failed" and not is_bad(self.fleet.hub.get(name)):
            self.retry(name)
            return False
        return status["reason"] == "Failed" and all(each["held"] == each["replicas"] for each in status["clusters"])

    def check_the_end(self, name):
        """Returns whether the hub's version is a bad one, which no member may have."""
        fleet = self.fleet
        if has_failed := is_bad(fleet.hub.get(name)):
            copies = [fleet[member].get(name) for member in fleet.replicas(name)]
            assert len(set(map(image_of, copies))) == 1 and not is_bad(copies[0]), "a bad version stayed"
            assert "was put back" in fleet.status(name)["message"]
        return has_failed
