"""The API reference documents every argument and result, and its examples run."""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import mlnet

REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
PACKAGE = Path(mlnet.__file__).parent


def public_callables():
    """The functions and methods that the reference shows, and the classes that users construct."""
    for path, options in re.findall(r"^::: (\S+)\n((?: .*\n)*)", REFERENCE, re.MULTILINE):
        item = pkgutil.resolve_name(path)
        if not inspect.isclass(item):
            yield path, item
            continue
        if hasattr(item, "fit") or section(item, "Parameters"):
            yield path, item
        listed = re.search(r"members: (.*)", options)
        for name, member in inspect.getmembers(item, inspect.isroutine):
            shown = name in re.findall(r"\w+", listed[1]) if listed else not name.startswith("_")
            if shown and (getattr(member, "__module__", None) or "").startswith("mlnet"):
                yield f"{path}.{name}", member


def section(item, title):
    pattern = rf"^{title}\n-+\n(.*?)(?=^[\w ]+\n-+\n|\Z)"
    found = re.search(pattern, inspect.getdoc(item) or "", re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


def arguments(item):
    return set(inspect.signature(item).parameters) - {"self"}


WITH_ARGUMENTS = {path: item for path, item in public_callables() if arguments(item)}
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("path", WITH_ARGUMENTS)
def test_arguments_and_result_are_documented(path):
    item = WITH_ARGUMENTS[path]
    headings = re.findall(r"^[^\s:][^:\n]*", section(item, "Parameters"), re.MULTILINE)
    missing = sorted(arguments(item) - set(re.findall(r"\w+", " ".join(headings))))
    returns = inspect.signature(item).return_annotation not in (None, "None")
    if returns and not inspect.isclass(item) and not section(item, "Returns"):
        missing.append("Returns")
    assert not missing


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_run(module):
    outcome = doctest.testmod(pkgutil.resolve_name(module))
    assert outcome.attempted and not outcome.failed
