import pytest

from tests.support.live_fleet import LiveFleet


@pytest.fixture(scope="package")
def installed_fleet():
    with LiveFleet() as fleet:
        yield fleet


@pytest.fixture
def grace():
    """Long, so that a busy machine fails nothing over."""
    return 60


@pytest.fixture
def fleet(installed_fleet, grace):
    """With a controller that runs. It goes on into the next test, unless this one has cut a cluster off."""
    installed_fleet.ensure_running(grace)
    yield installed_fleet
    installed_fleet.tidy()


@pytest.fixture
def app(fleet):
    """A namespace of the test's own."""
    return fleet.app()
