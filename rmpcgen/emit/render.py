"""The one Jinja environment."""

import re
from functools import cache
from typing import Any

import jinja2
import numpy as np
from jinja2.ext import Extension


class _Prefixes(Extension):
    """In a template of code, `name_step` and `NAME_NX` carry the controller's name. So a template reads as C."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        if name is None or name.startswith("report/"):
            return source
        return re.sub(r"\bNAME_", "{{ name | upper }}_", re.sub(r"\bname_", "{{ name }}_", source))


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def comment(text: str) -> str:
    """Text that cannot end a C comment, open one, or form a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable(text))


def float_literal(value: float) -> str:
    """The shortest literal that reads back as the same float32."""
    return f"{np.float32(value)!s}f"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rmpcgen.templates", ""),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        extensions=[_Prefixes],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=comment, printable=printable, float_literal=float_literal)
    return environment


def render(template: str, **values: Any) -> bytes:
    return _environment().get_template(f"{template}.j2").render(**values).encode()
