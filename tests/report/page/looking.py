"""Finds things on a page as a reader would."""


def cell(page, name):
    return page.locator(f'#map button[title^="{name} ·"]')


def names(page, selector=""):
    titles = page.locator(f"#map button{selector}").evaluate_all("cells => cells.map(each => each.title)")
    return [title.partition(" · ")[0] for title in titles]


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def text_of(locator):
    return " ".join(locator.inner_text().split())


def rows(page, title):
    """Of a list, with all that it holds back shown."""
    more = region(page, title).locator(".more")
    while more.count():
        more.first.click()
    return [" ".join(each.split()) for each in region(page, title).locator(".row:has(.route)").all_inner_texts()]


def is_in_view(locator):
    """Whether all of it is on the screen, and nothing lies over it."""
    return locator.evaluate(
        """each => {
            const { left, right, top, bottom } = each.getBoundingClientRect(), middle = (left + right) / 2;
            return [top + 2, bottom - 2].every(y => each.contains(document.elementFromPoint(middle, y)));
        }"""
    )
