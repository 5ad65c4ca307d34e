"""The structure of a tree of models, containers and arrays: a hashable description that can rebuild it.

Unlike a JAX treedef, a structure remembers which modules are one and the same, and holds neither arrays
nor users' functions. It is nested tuples, each led by a tag:

    (ARRAY, shape, dtype)                  the next array
    (NUMBER,)                              the next float
    (OPAQUE, token)                        the next user's function or object; the token marks a pure one
    (VALUE, type, value)                   a constant
    (CONTAINER, kind, children)            a tuple, list, dict, partial or other pytree
    (MODULE, class, names, children, untrusted)     `untrusted` names its methods that may change
    (SHARED, index)                        a module met earlier in this model
    (MODEL, Structure)                     a whole model
"""

import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from .. import scope
from ..user_code.trust import CONSTANTS, Pure, is_plain, is_trusted
from .module import fields_of

ARRAY, NUMBER, OPAQUE, VALUE, CONTAINER, MODULE, SHARED, MODEL = range(8)
Node = tuple[Any, ...]

_PARTIALS = functools.partial, jax.tree_util.Partial
_JITTED = type(eqx.filter_jit(id))  # a module whose fields only Equinox can interpret


class AsGiven(dict[str, Any]):
    """Keywords for a user's plain function. It gets these very objects, so they are not taken apart."""


def keywords_for(function: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a call of `function`. As in Julia, those in `f_kwargs` are for `f` or `f_function`."""
    if is_plain(function):
        return AsGiven(options)
    for name, value in options.items():
        if name.endswith("_kwargs") and type(value) is dict:
            owner = options.get(stem := name.removesuffix("_kwargs")) or options.get(f"{stem}_function")
            options = options | {name: keywords_for(owner, value)}
    return options


class Structure:
    """A node that hashes and compares in constant time, because equal ones are the same object.

    Attributes:
        on_build: Is told of each model that is built from it, with the fields of all its modules.
    """

    __slots__ = ("__weakref__", "node", "on_build")
    node: Node
    on_build: Callable[["Structure", Any, list[dict[str, Any]]], None] | None
    _known: ClassVar["weakref.WeakValueDictionary[Node, Structure]"] = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, node: Node) -> "Structure":
        fresh = cls()
        fresh.node, fresh.on_build = node, None
        return cls._known.setdefault(node, fresh)


def _tag_of(cls: type) -> int:
    """The tag for instances of `cls`. OPAQUE still needs `opaque_node` to look at the instance."""
    if issubclass(cls, eqx.Module):
        return OPAQUE if cls is _JITTED else MODULE
    if issubclass(cls, float | np.floating):
        return NUMBER
    if issubclass(cls, CONSTANTS):
        return VALUE
    if issubclass(cls, jax.core.Tracer) or hasattr(cls, "__array__"):
        return ARRAY
    if cls in _PARTIALS or cls is AsGiven:
        return CONTAINER
    has_code = any("__call__" in vars(base) for base in cls.__mro__)
    return CONTAINER if not has_code and (issubclass(cls, tuple) or jax.tree_util.is_tree_node(cls)) else OPAQUE


tag_of: Callable[[type], int] = functools.lru_cache(maxsize=1024)(_tag_of)


def opaque_node(value: Any, opaque: list[Any]) -> Node:
    """Describes a function or an unknown object, and sets it aside unless it is ours."""
    if callable(value) and is_trusted(value):
        return VALUE, None, value
    opaque.append(value)
    return OPAQUE, value.token if type(value) is Pure else None


def split(container: Any) -> tuple[Hashable, Sequence[Any]]:
    """A container's kind and children."""
    if isinstance(container, tuple) or type(container) is list:
        return type(container), container
    if type(container) in (dict, AsGiven):
        return tuple(container), list(container.values())
    if isinstance(container, functools.partial):
        return functools.partial, (container.func, container.args, container.keywords)
    children, treedef = eqx.tree_flatten_one_level(container)
    return treedef, children


def join(kind: Any, children: Sequence[Any]) -> Any:
    """The inverse of `split`."""
    if type(kind) is tuple:
        return dict(zip(kind, children, strict=True))
    if kind is list:
        return list(children)
    if kind is functools.partial:
        return functools.partial(children[0], *children[1], **children[2])
    return tuple.__new__(kind, children) if isinstance(kind, type) else kind.unflatten(children)


def build(node: Node, arrays: Iterable[Any], opaque: Iterable[Any], numbers: Iterable[Any] = ()) -> Any:
    """Makes a new tree of the given structure from the next arrays, opaque values and numbers."""
    return _build(node, (iter(arrays), iter(numbers), iter(opaque)), [])


def count_arrays(node: Node) -> int:
    """The number of arrays in a structure."""
    if node[0] == MODEL:
        return count_arrays(node[1].node)
    return sum(map(count_arrays, _children(node))) + (node[0] == ARRAY)


def _children(node: Node) -> Sequence[Node]:
    return node[3] if node[0] == MODULE else node[2] if node[0] == CONTAINER else ()


def difference(old: Node, new: Node) -> tuple[Any, ...]:
    """The path to the first place in which two structures differ."""
    if old[0] == new[0] == MODEL:
        return difference(old[1].node, new[1].node)
    if old[:2] == new[:2] and old[0] in (MODULE, CONTAINER):
        ours, theirs = _children(old), _children(new)
        labels = old[2] if old[0] == MODULE else old[1] if type(old[1]) is tuple else range(len(ours))
        for label, a, b in zip(labels, ours, theirs, strict=False):
            if a != b:
                return label, *difference(a, b)
    return ()


def builder(node: Node) -> Callable[[Sequence[Any]], Any] | None:
    """A quick `build` for the commonest results: one array, or a tuple or record of arrays."""
    if node[0] == ARRAY:
        return operator.itemgetter(0)
    flat = node[0] == CONTAINER and all(child[0] == ARRAY for child in node[2])
    return (
        functools.partial(tuple.__new__, node[1])
        if flat and isinstance(node[1], type) and issubclass(node[1], tuple)
        else None
    )


def _build(node: Node, leaves: tuple[Iterator[Any], ...], modules: list[Any]) -> Any:
    tag = node[0]
    if tag <= OPAQUE:
        return next(leaves[tag])
    if tag == VALUE:
        return node[2]
    if tag == MODULE:
        recorder = node[4] and scope.recorder()
        modules.append(module := object.__new__(recorder.stand_in(node[1], node[4]) if recorder else node[1]))
        fields = fields_of(module)
        for name, child in zip(node[2], node[3], strict=True):
            fields[name] = child[2] if child[0] == VALUE else _build(child, leaves, modules)
        return module
    if tag == CONTAINER:
        return join(node[1], [_build(child, leaves, modules) for child in node[2]])
    if tag == SHARED:
        return modules[node[1]]
    model = _build(node[1].node, leaves, modules := [])
    if node[1].on_build:
        node[1].on_build(node[1], model, list(map(fields_of, modules)))
    return model
