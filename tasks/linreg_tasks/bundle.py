"""linreg's own prediction code as one archive, which a logged model carries."""

import io
import re
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

LOADER = "linreg_loader"
_ENTRY = "linreg_tasks.pyfunc"
# MLflow puts the archive first on the path, where a part of linreg would hide an installed whole.
_LOADER_SOURCE = f"""\
import os
import sys

sys.path.append(os.path.join(os.path.dirname(__file__), "bundled"))

from {_ENTRY} import _load_pyfunc
"""
_IMPORT = re.compile(r"^ *from (linreg[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def archive() -> bytes:
    """The same bytes for the same source, so that versions can share one copy."""
    sources: dict[str, str] = {}
    _gather(_ENTRY, sources)
    files = {f"bundled/{name}": text for name, text in sources.items()}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
        for name, text in sorted({f"{LOADER}.py": _LOADER_SOURCE, **files}.items()):
            zipped.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _gather(module: str, sources: dict[str, str]) -> None:
    """Adds a module, its packages and all of linreg that it imports. Other names are no file."""
    package = find_spec(module.partition(".")[0])
    assert package and package.origin
    root, stem = Path(package.origin).parents[1], module.replace(".", "/")
    for name in (f"{stem}.py", f"{stem}/__init__.py"):
        if name not in sources and (root / name).is_file():
            sources[name] = (root / name).read_text("utf-8")
            _gather(module.rpartition(".")[0] or module, sources)
            # A package imports nothing until it is asked.
            for origin, names in _IMPORT.findall(sources[name]) if name == f"{stem}.py" else ():
                for each in (origin, *(f"{origin}.{word}" for word in re.findall(r"\w+", names))):
                    _gather(each, sources)
