"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that the relative links between README.md, docs/ and
examples/ mean the same on the site as on GitHub.
"""

import inspect
import runpy
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

import hatchgrad

DOCS = Path(__file__).parent

project = "hatchgrad"
release = hatchgrad.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4  # gives headings the anchors that GitHub gives them
smartquotes = False

default_role = "literal"  # docstrings mark code with single backticks, as Markdown does
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autosummary_generate = False

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Append the table of contents to README.md, where GitHub would show it as raw text."""
    if page == root_doc:
        source[0] += "\n" + (DOCS / "navigation.txt").read_text()


def add_callable_objects(app: Sphinx, page: str, source: list[str]) -> None:
    """Append the ufuncs and dtypes to the page of `jt`. `automodule` leaves out such instances."""
    if page != "docs/api/jt":
        return
    for name in hatchgrad.__all__:
        value = getattr(hatchgrad, name)
        is_plain = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
        if callable(value) and not is_plain:
            source[0] += f"\n```{{eval-rst}}\n.. autofunction:: {name}\n```\n"


def require_every_public_name(app: Sphinx, env: BuildEnvironment) -> None:
    """Warn of each public name without an entry, since autodoc skips names silently."""
    public = runpy.run_path(str(DOCS.parent / "tests/public_api.py"))["public_objects"]()
    for name, value in public.items():
        is_listed = name.replace("jt", project, 1) in env.domains["py"].objects
        if not is_listed and not inspect.ismodule(value):
            logging.getLogger(__name__).warning("%s is missing from the API reference", name)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("source-read", add_callable_objects)
    app.connect("env-check-consistency", require_every_public_name)
