"""The API reference has what it needs. `make docs` also checks that each name got its entry."""

import inspect
import re
from pathlib import Path

from public_api import public_objects

PAGES = Path(__file__).parents[2] / "docs/api"


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_objects().items() if not inspect.getdoc(value)] == []


def test_every_public_name_is_in_a_module_of_the_reference():
    text = "".join(page.read_text() for page in PAGES.glob("*.md"))
    modules = set(re.findall(r"automodule:: hatchgrad(\S*)", text))
    public = {name[2:] for name, value in public_objects().items() if inspect.ismodule(value)}
    assert modules == {"", *public}
