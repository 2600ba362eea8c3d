"""Versions of a workload, and a Prometheus that knows how each of them fares."""

from functools import partial

from moorage.fleet.decide.readings import Series
from tests.support.builders import deployment, document, with_spec

DEADLINE = 20
ERRORS = {"query": 'errors{cluster="$cluster"}', "max": 0.05}


def web(image, replicas=10, name="web", cpu="1", **pods):
    made = deployment(name, replicas, cpu, volumes=[{"name": "settings", "configMap": {"name": "settings"}}], **pods)
    made["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return with_spec(made, progressDeadlineSeconds=DEADLINE)


def settings(version):
    return document("v1", "ConfigMap", "settings", "default", data={"version": version})


def image_of(body):
    return body and "template" in body.get("spec", ()) and body["spec"]["template"]["spec"]["containers"][0]["image"]


class ErrorRates:
    """Answers `ERRORS` by the image that the member runs. A rate of None is no data."""

    def __init__(self, fleet, name="web"):
        self.fleet, self.name, self.by_image, self.age = fleet, name, {}, 0
        fleet.answers |= {ERRORS["query"].replace("$cluster", each): partial(self._in, each) for each in fleet.members}

    def _in(self, member):
        rate = self.by_image.get(image_of(self.fleet[member].get(self.name)), 0)
        return [] if rate is None else [Series({}, rate, self.age)]
