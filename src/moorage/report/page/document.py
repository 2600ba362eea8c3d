"""The HTML around a picture. Users' text enters only as JSON, which the script turns into text nodes."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined, Template

from moorage.report.page.model import Picture

_SCRIPTS = ("base.js", "search.js", "map.js", "details.js", "lists.js", "main.js")


def document(picture: Picture | None) -> str:
    """Without a picture it is the served page, which keeps asking its server for one."""
    # With no "<" in it, nothing can end the element that holds the JSON, or begin a comment there.
    data = "null" if picture is None else msgspec.json.encode(picture).replace(b"<", b"\\u003c").decode()
    policy = content_policy(is_served=picture is None)
    return _template("page.html").render(policy=policy, style=_read("page.css"), script=_script(), data=data)


def static_document(name: str, **values: object) -> str:
    """From the template and the style sheet of that name. It has no script, and Jinja escapes users' text."""
    style = _read(f"{name}.css")
    policy = f"default-src 'none'; style-src {_digest(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    return _template(f"{name}.html").render(policy=policy, style=style, **values)


def content_policy(*, is_served: bool) -> str:
    rules = [
        "default-src 'none'",
        f"script-src {_digest(_script())}",
        f"style-src {_digest(_read('page.css'))}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    ]
    return "; ".join([*rules, "connect-src 'self'"] if is_served else rules)


@cache
def _template(name: str) -> Template:
    return Environment(autoescape=True, undefined=StrictUndefined, keep_trailing_newline=True).from_string(_read(name))


def _script() -> str:
    return "\n".join(['"use strict";', *map(_read, _SCRIPTS)])


@cache
def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
