"""Carries `exact_dynamics` through Julia, in an entry beside the models.

Julia drops our notes when it saves what it loaded. It keeps this entry if it saves them all.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from .._core.mutation.graph import dotted
from ..Flux.outline import find
from ..HVAEs import HVAE
from ..RHVAEs import RHVAE

ENTRY = "_exact_dynamics"


def listed(entries: Mapping[str, Any], objects: list[Any]) -> list[str]:
    """The places of the models that have exact dynamics. `objects` are all that the entries hold."""
    if not any(isinstance(value, HVAE | RHVAE) for value in objects):
        return []
    return [place for key, value in entries.items() for place, model in _models(key, value) if model.exact_dynamics]


def restore(key: str, value: Any, places: list[str]) -> None:
    """Gives exact dynamics back to the models of an entry that Julia saved."""
    for place, model in _models(key, value):
        if place in places:
            model.exact_dynamics = True


def _models(key: str, value: Any) -> Iterator[tuple[str, HVAE | RHVAE]]:
    return ((dotted(path), model) for path, model in find(value, HVAE | RHVAE, (key,)))
