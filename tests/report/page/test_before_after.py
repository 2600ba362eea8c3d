"""The page of `moorage moves` shows the cluster twice."""

from tests.report.page.clusters import replica
from tests.report.page.looking import names, region, rows, text_of
from tests.support.builders import node, running


def test_a_replaced_node_is_only_in_the_first_map_and_its_move_lights_both(page_of):
    objects = [node(name, labels={"pool": "old"}) for name in "ab"]
    page = page_of("moves", [*objects, replica("web", "a", "4"), running("bare", "b", "1")], "--replace=pool=old")

    assert sorted(names(page)) == ["a", "a-new-0", "b", "b"]
    assert rows(page, "Moves") == ["default/web a → a-new-0"]
    assert "b, in wave 2 default/bare has no controller" in text_of(region(page, "Blocked"))
    region(page, "Moves").get_by_role("button", name="default/web").click()
    assert names(page, ".lit") == ["a", "a-new-0"]
