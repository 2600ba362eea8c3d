"""The fault tests prove nothing unless their observer can fail."""

import pytest

from tests.support.fleet_observer import Observer
from tests.support.live_fleet import ON_ONE_WORKER, config_map, deployment

pytestmark = ON_ONE_WORKER


def test_it_notices_a_missing_replica_and_a_touched_object(fleet, app):
    theirs = app.create_in("eu", config_map("theirs", owner="member"))
    app.place(deployment("web", 2), weights={"eu": 1})
    app.wait_running("web", {"eu": 2})

    with pytest.raises(AssertionError, match="removed early"), Observer(app, {"web": 2}, []):
        app.patch("web", {"spec": {"replicas": 1}})
        app.wait_running("web", {"eu": 1})
    with pytest.raises(AssertionError, match="was changed in eu"), Observer(app, {"web": 1}, [("eu", theirs)]):
        fleet["eu"].patch("ConfigMap", "theirs", {"data": {"owner": "hub"}}, app.namespace)
