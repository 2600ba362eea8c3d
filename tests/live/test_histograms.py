import prometheus_client
import pytest

from moorage.live.metrics import Histogram


@pytest.mark.parametrize("labels", [(), ("result",)])
@pytest.mark.parametrize("amounts", [[], [0, 0.5, 0.75, 1, 2, 2.5, 1e9]])
def test_it_gives_the_samples_of_the_librarys_histogram(labels, amounts):
    ours = Histogram("took", "Text.", [0.5, 1, 2], labels)
    theirs = prometheus_client.Histogram("took", "Text.", labels, buckets=[0.5, 1, 2], registry=None)
    for index, amount in enumerate(amounts):
        values = [str(index % 2) for _ in labels]
        ours.observe(amount, *values)
        (theirs.labels(*values) if labels else theirs).observe(amount)

    def samples(histogram):
        return [each for family in histogram.collect() for each in family.samples if each.name != "took_created"]

    assert samples(ours) == samples(theirs)
