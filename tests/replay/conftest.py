import pytest

import moorage
from tests.support.gang_builders import racks


@pytest.fixture
def play(tmp_path):
    """Plays a trace's text on these objects, or else on one rack of two nodes with 8 GPUs each."""

    def played(text, *objects, **options):
        path = tmp_path / "jobs.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return moorage.play_trace(moorage.load(objects=objects or racks({"a/r": 2})), path, **options)

    return played
