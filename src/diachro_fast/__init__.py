"""Estimate when a French text was printed."""

from typing import TYPE_CHECKING

from diachro_fast.errors import DiachroError
from diachro_fast.estimate import Estimate

if TYPE_CHECKING:
    from diachro_fast.dater import Dater
    from diachro_fast.explain.result import Explanation

__all__ = ["Dater", "DiachroError", "Estimate", "Explanation"]


def __getattr__(name: str) -> type[Dater | Explanation]:
    # Numba is slow to import, and the commands that date nothing do not need it.
    if name == "Dater":
        from diachro_fast.dater import Dater

        return Dater
    if name == "Explanation":
        from diachro_fast.explain.result import Explanation

        return Explanation
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
