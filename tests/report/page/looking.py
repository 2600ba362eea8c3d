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
