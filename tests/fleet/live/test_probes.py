import pytest

from tests.support.cluster import wait_until
from tests.support.live import SHORT_LEASE
from tests.support.live_fleet import ON_ONE_WORKER

pytestmark = ON_ONE_WORKER


@pytest.mark.slow
@pytest.mark.parametrize("is_silent", [False, True], ids=["refused", "silent"])
def test_cut_off_from_the_hub_neither_the_leader_nor_the_standby_is_ready(fleet, is_silent):
    fleet.restart(*SHORT_LEASE)
    copies = [fleet.controller, fleet.spawn_controller(*SHORT_LEASE)]
    copies[1].wait_for_log("standing by")
    wait_until(lambda: all(each.get("/readyz")[0] == 200 for each in copies))

    fleet.cut("hub", silently=is_silent)
    wait_until(lambda: all(each.get("/readyz") == (503, "cut off from the API server") for each in copies))
    assert [each.get("/livez")[0] for each in copies] == [200, 200]

    fleet.restore()
    wait_until(lambda: all(each.get("/readyz")[0] == 200 for each in copies))
