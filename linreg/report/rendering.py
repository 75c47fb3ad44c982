"""Fills the templates. Every page is one file, without scripts or outside resources."""

import contextlib
import shlex
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from linreg.base.errors import number
from linreg.report import formatting
from linreg.report.story import HEADLINES


def _prose(text: str) -> Markup:
    """A message, with its options and commands set as code."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if is_code else escape(part)
        for part, is_code in formatting.message_parts(text)
    )


def _styles(name: str) -> Markup:
    return Markup((files("linreg.report") / "templates" / f"{name}.css").read_text("utf-8"))


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Compiling a template takes longer than filling it. A full disk only loses that gain."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("linreg.report"),
        bytecode_cache=_Compiled(str(Path(__file__).with_name("__pycache__"))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": number,
        "seconds": formatting.seconds,
        "count": "{:,}".format,
        "percent": formatting.share,
        "prose": _prose,
        "short": lambda text, width: formatting.shortened([text], width)[0],
        "word": shlex.quote,
        "place": list.index,
    }
    templates.globals |= {"styles": _styles, "headlines": HEADLINES}
    return templates


def render(template: str, **values: Any) -> str:
    page = _templates().get_template(f"{template}.html").render(**values)
    return formatting.isolated_in_html(page)
