"""Rendering the self-contained HTML pages from the Jinja templates in `templates/`."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from diachro_fast.pipeline.writers import escape_unprintable

if TYPE_CHECKING:
    from jinja2 import Environment

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# Controls that HTML forbids, bidirectional overrides, and surrogates, which UTF-8 cannot encode.
_FORBIDDEN_CHARACTER = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
# The end of the title in layout.html, and of the line after it.
_PAGE_SIGNATURE = re.compile(" · diachro-fast</title>\\s+<style>".encode())
_SIGNATURE_SEARCH_BYTES = 65_536


def render_template(name: str, **context: object) -> bytes:
    """Render the template `name` with the variables in `context`, as UTF-8.

    Every value is escaped unless it has an `__html__` method, as `Plot` does.
    """
    page = _get_environment().get_template(name).render(context)
    return _FORBIDDEN_CHARACTER.sub(" ", page).encode()


def is_generated_page(path: Path) -> bool:
    """Return whether this program wrote the page at `path`, which is then not an input document."""
    try:
        with path.open("rb") as file:
            return _PAGE_SIGNATURE.search(file.read(_SIGNATURE_SEARCH_BYTES)) is not None
    except OSError:
        return False


@cache
def _get_environment() -> Environment:
    # Imported on demand: most runs write no page.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY, encoding="utf-8"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"escape_unprintable": escape_unprintable, "format_value": format}
    return environment
