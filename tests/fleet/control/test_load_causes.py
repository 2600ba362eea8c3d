import pytest

from moorage.fleet.decide import readings
from moorage.fleet.formats.measured import Total
from tests.fleet.control import load_causes, test_random_faults

SABOTAGE = {
    "stale data is believed": (readings, "_fault", lambda *_: "", "bad data moved something"),
    "a total has no bounds": (Total, "within_bounds", lambda _, count: count, "out of bounds"),
}


@pytest.mark.parametrize(("owner", "name", "broken", "complaint"), SABOTAGE.values(), ids=list(SABOTAGE))
def test_the_invariants_of_load_notice_a_broken_controller(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    monkeypatch.setattr(test_random_faults, "POLICIES", load_causes.POLICIES)
    storm = test_random_faults.Storm(0)
    storm.loads.load = dict.fromkeys("abc", 10)
    storm.wait(10)
    storm.loads.load, storm.loads.fault = {"a": 500, "b": 1, "c": 1}, "stale"
    with pytest.raises(AssertionError, match=complaint):
        storm.wait(20)
        storm.loads.calm_down()
        storm.wait(20)
