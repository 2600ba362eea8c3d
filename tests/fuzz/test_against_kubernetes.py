"""What a parser of ours accepts means the same to a real API server. We may refuse more."""

import http.client
import json
import re
from contextlib import closing, suppress
from itertools import product
from urllib.parse import urlencode

import pytest

from moorage.api.durations import duration_seconds
from moorage.api.errors import InputError
from moorage.api.quantity import parse_quantity
from moorage.api.selectors import parse_selector
from moorage.manifests import parse_documents
from tests.fuzz import inputs
from tests.support.cluster import ApiError

pytestmark = pytest.mark.cluster


class Incomparable(Exception):
    pass


def disagreements(texts, ours, theirs):
    found, compared = {}, 0
    for text in texts:
        try:
            our_reading = ours(text)
        except (ValueError, InputError):
            continue
        try:
            their_reading = theirs(text)
        except ApiError as error:
            their_reading = error
        except Incomparable:
            continue
        compared += 1
        if our_reading != their_reading:
            found[text] = our_reading, their_reading
    assert compared > 20
    return found


def is_cheap(text):
    """The server builds a number with as many digits as the exponent says."""
    return not re.search(r"[eE][+-]?0*[1-9][0-9]{4}", text)


def test_quantities(cluster):
    def stored(text):
        # The server writes 1000E back as 1, for want of a larger suffix. And this client escapes what is not ASCII.
        if not (is_cheap(text) and text.isascii()) or parse_quantity(text) >= 10**24:
            raise Incomparable
        quota = {"metadata": {"name": "fuzz"}, "spec": {"hard": {"cpu": text}}}
        return parse_quantity(
            cluster.call("POST", cluster.path("ResourceQuota") + "?dryRun=All", quota)["spec"]["hard"]["cpu"]
        )

    assert disagreements(inputs.quantities(400), parse_quantity, stored) == {}


def test_every_quantity_that_the_server_accepts_is_accepted(cluster):
    def is_stored(text):
        with suppress(ApiError):
            quota = {"metadata": {"name": "fuzz"}, "spec": {"hard": {"cpu": text}}}
            return cluster.call("POST", cluster.path("ResourceQuota") + "?dryRun=All", quota)

    parts = ["", "+", "-", " "], ["", "0", "10", ".", "1.", ".5"], ["", "e", "e-9", "e-10", "e40", "E", "Ti", "Ei", "n"]
    stored = list(filter(is_stored, {*filter(is_cheap, inputs.quantities(400)), *map("".join, product(*parts))}))
    assert len(stored) > 100
    for text in stored:
        parse_quantity(text)


def test_selectors(cluster):
    for index, values in enumerate(product([None, "", "x", "5"], repeat=2)):
        labels = {key: value for key, value in zip("ab", values, strict=True) if value is not None}
        cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"m{index}", "labels": labels}})
    everything = cluster.list("ConfigMap", "default")

    def matched(text):
        selector = parse_selector(text)
        return [each for each in everything if selector.matches(each["metadata"].get("labels", {}))]

    def listed(text):
        return cluster.list("ConfigMap", "default", labelSelector=text)

    assert disagreements(inputs.selectors(400), matched, listed) == {}


def test_durations(cluster):
    def is_taken_as_a_time_out(text):
        try:
            cluster.call("GET", f"/version?{urlencode({'timeout': text})}")
        except ApiError as error:
            return error.status != http.client.BAD_REQUEST
        except (http.client.HTTPException, ConnectionError):
            return True  # The time ran out in the middle of the reply.
        return True

    def is_read(text):
        return duration_seconds(text) is not None

    assert not is_taken_as_a_time_out("2562048h")
    assert disagreements(inputs.durations(400), is_read, is_taken_as_a_time_out) == {}


def test_yaml(cluster):
    """A ControllerRevision's `data` may hold anything, and the server reads YAML with kubectl's library."""

    def revision(text):
        return "metadata: {name: fuzz}\ndata:\n value:\n" + "".join(f"  {line}\n" for line in text.split("\n"))

    def read(text):
        return parse_documents(revision(text), "f")[0][1]["data"]

    def stored(text):
        path = cluster.path("ControllerRevision") + "?dryRun=All&fieldValidation=Ignore"
        connection.request("POST", path, revision(text).encode(), cluster.headers("application/yaml"))
        reply = json.load(connection.getresponse())
        if "data" not in reply:
            raise Incomparable  # libyaml takes a little more than Go's port of it, such as `[a?b]`.
        return reply["data"]

    with closing(cluster.plane.connect()) as connection:
        assert disagreements(inputs.yaml_maps(300), read, stored) == {}
