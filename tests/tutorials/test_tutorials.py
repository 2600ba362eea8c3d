import pytest

from tests.support.tutorials import ROOT, run_tutorial

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("page", ["scheduler.md", "gang.md", "fleet.md"])
def test_a_tutorial_does_what_it_shows(page):
    run_tutorial(ROOT / "docs/guides" / page)


WRONG_PAGES = {
    "a command fails": ("```sh\nfalse\necho on\n```\n", "ended with status 1"),
    "other text is printed": ("```sh\necho two pods\n```\n\n```text\none ...\n```\n", "but the page shows"),
    "more is printed": ("```sh\necho one; echo two\n```\n\n```text\non...\n```\n", "but the page shows"),
    "there is nothing to run": ("Prose alone.\n", "no sh block"),
}


@pytest.mark.parametrize(("text", "complaint"), WRONG_PAGES.values(), ids=list(WRONG_PAGES))
def test_a_wrong_page_fails(tmp_path, text, complaint):
    (tmp_path / "page.md").write_text(text)

    with pytest.raises(AssertionError, match=complaint):
        run_tutorial(tmp_path / "page.md")
