"""A fault of Moorage's own, at a moment when a gang's unit has no pods."""

import pytest

from moorage.engine import gang_binds
from moorage.engine.actions import Reject
from tests.engine.gangs import bindings
from tests.engine.test_quota import Teams, gang, nodes, team


@pytest.mark.parametrize("queues", [[], team("a", 8)], ids=["plain", "in a queue"])
def test_a_fault_after_the_decision_is_told_and_the_gang_is_tried_again(queues, monkeypatch):
    def fail(*_):
        raise OverflowError("too large")

    teams = Teams(*nodes(4, 4), *queues, *gang("a", 2, 4))
    with monkeypatch.context() as patch:
        patch.setattr(gang_binds, "stage", fail)
        told = [each.message for each in teams.run() if type(each) is Reject]

    assert len(bindings(teams.run(30))) == 2
    assert told == ["Moorage failed on this pod: OverflowError: too large"] * 2
