import pytest

from moorage.api.errors import InputError
from tests.support.measured import TOTAL, TRIPS, following, regional_clusters
from tests.support.small_fleets import app, fleet_plan, members

ONLY_LATENCY = {"demand": None, "latency": {"query": TRIPS, "unit": "Seconds"}}
REFUSED = {
    "no server": ({}, "spec.measured has queries, and no Prometheus is named: give --prometheus URL"),
    "an address": ({"measured": {"url": "http://prometheus.invalid"}}, "url"),
    "no query": ({"measured": {"demand": None}}, "give demand or latency"),
    "no places": ({"demand": None, "minimize": None}, "demand is required with measured"),
    "no unit": ({"measured": {"latency": {"query": TRIPS}}}, "unit"),
    "a total of nothing": ({"measured": ONLY_LATENCY | {"total": TOTAL}}, "so give demand too"),
    "crossed bounds": ({"measured": {"total": TOTAL | {"maxReplicas": 2}}}, "maxReplicas is less than minReplicas"),
    "a total of copies": ({"strategy": "Replicate", "measured": {"total": TOTAL}}, "takes no measured.total"),
}


@pytest.mark.parametrize(("spec", "complaint"), REFUSED.values(), ids=list(REFUSED))
def test_a_plan_says_what_is_lacking(spec, complaint):
    with pytest.raises(InputError, match=complaint):
        fleet_plan([app(3), following(**spec), *regional_clusters()], members(dict.fromkeys("abc", 4)))
