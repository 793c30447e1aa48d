"""Sphinx configuration. Build the site with `sphinx-build -W docs build/docs`."""

from sphinx.application import Sphinx

from diachro_fast.reports.model_info import format_credits_markdown
from diachro_fast.runtime import VERSION

project = "diachro-fast"
project_copyright = "2027, the diachro-fast authors"
release = VERSION

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
highlight_language = "text"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
default_role = "code"
napoleon_use_ivar = True

_CREDITS_MARKER = "<!-- credits -->"


def insert_credits(_app: Sphinx, _page_name: str, source: list[str]) -> None:
    """Replace the marker in `source` with the credits, whose one copy is in the package."""
    source[0] = source[0].replace(_CREDITS_MARKER, format_credits_markdown())


def setup(app: Sphinx) -> None:
    """Register `insert_credits` with `app`."""
    app.connect("source-read", insert_credits)
