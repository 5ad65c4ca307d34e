"""Tables in, tables out: a scikit-learn estimator for every family.

scikit-learn and pandas take a second to import, so that waits until `AutoEncoder` is asked for.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .estimator import AutoEncoder

__all__ = ["AutoEncoder"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import estimator

        return getattr(estimator, name)
