"""Many calls of a compiled function in one dispatch, each on its own batch."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from .. import noise
from ..mutation.graph import assign
from .compiled import prepare
from .executables import Executable, bounded_jit
from .program import Program

_loops: "weakref.WeakKeyDictionary[Executable, dict[Any, Callable[..., Any]]]" = weakref.WeakKeyDictionary()


class _Carry(NamedTuple):
    step: jax.Array
    changed: list[jax.Array]
    results: jax.Array
    status: jax.Array


def repeat(
    function: Callable[..., Any], fixed: Sequence[Any], stacks: Sequence[np.ndarray], count: int, mesh: Any = None,
    keywords: Sequence[str] = (),
) -> dict[str, np.ndarray]:  # fmt: skip
    """Does `function(*fixed, *batch)` for the first `count` batches of `stacks`, and returns each result's values.

    The noise, the changes to models and the errors are those of as many separate calls: if one fails, the
    models keep what the calls before it did.

    Args:
        function: A `compiled` function that returns `Floats`.
        fixed: Its leading arguments.
        stacks: For each further argument, its batches along the first axis, in the model's dtype. The length
            of that axis is compiled in, and `count` is not.
        count: How many of them to use.
        mesh: The devices over which the last axis of each batch is divided, if any.
        keywords: The names under which the last so many members of a batch are passed.
    """
    results: list[dict[str, Any]] = []
    while (done := len(results)) < count:
        batch, n = [stack[done] for stack in stacks], len(stacks) - len(keywords)
        program, arguments, traces = prepare(
            function, *fixed, *batch[:n], **dict(zip(keywords, batch[n:], strict=True))
        )
        if type(program) is not Program or (mesh is None and (traces or len(stacks[0]) == 1)):
            results.append(program.run(arguments, traces))
            continue
        # A user's plain function must run again before each step.
        batches, steps = ([stack[done : done + 1] for stack in stacks], 1) if traces else (stacks, count)
        table = _run_loop(program, arguments, traces, batches, steps, mesh)
        if not traces:
            return dict(zip(program.traced.names, table.T, strict=True))
        results.append(dict(zip(program.traced.names, table[0], strict=True)))
    names = {name: None for result in results for name in result}
    return {name: np.array([result.get(name, np.nan) for result in results]) for name in names}


def _run_loop(
    program: Program, arguments: Any, traces: Any, stacks: Sequence[np.ndarray], count: int, mesh: Any
) -> np.ndarray:
    traced = program.traced
    drawn = [index for index, request in enumerate(traced.requests) if type(request) is noise.Draw]
    late = [None if i in drawn else request.fetch(arguments, traces) for i, request in enumerate(traced.requests)]
    for index, draws in zip(drawn, noise.for_steps([traced.requests[i] for i in drawn], count), strict=True):
        late[index] = np.concatenate([draws, np.zeros((len(stacks[0]) - count, *draws.shape[1:]), draws.dtype)])
    code, layout = program.executable.code, (tuple(program.used), traced.changed, tuple(drawn), len(traced.names), mesh)
    if (loop := _loops.setdefault(code, {}).get(layout)) is None:
        loop = _loops[code][layout] = bounded_jit(functools.partial(_loop, code.evaluate, *layout), code.jaxpr)
    arrays, extra = arguments.arrays[: -len(stacks)], program.executable.extra_inputs()
    run = functools.partial(loop, late, arrays, extra, [_divided(stack, mesh) for stack in stacks])

    end = run(count)
    status = np.asarray(end.status).item()
    if status:
        end = run(int(end.step) - 1)  # once more, up to the step that failed
    results = np.asarray(end.results)[:count]
    assign([arguments.slots[index] for index in traced.changed], end.changed)
    if status:
        raise traced.error(status)
    return results


def _loop(
    evaluate: Callable[..., Any], used: Sequence[int], changed: Sequence[int], drawn: Sequence[int],
    width: int, mesh: Any, late: list[Any], arrays: list[Any], extra: list[Any], stacks: list[Any], count: Any,
) -> _Carry:  # fmt: skip
    def advance(carry: _Carry) -> _Carry:
        batch = [_constrained(stack[carry.step], _along_last(mesh, stack.ndim - 1)) for stack in stacks]
        current = dict(enumerate([*arrays, *batch])) | dict(zip(changed, carry.changed, strict=True))
        inputs = [value[carry.step] if index in drawn else value for index, value in enumerate(late)]
        outputs = _constrained(evaluate(*inputs, *(current[index] for index in used), *extra), _along_last(mesh, 0))
        report = outputs[-1].astype(carry.results.dtype)
        return _Carry(carry.step + 1, outputs[: len(changed)], carry.results.at[carry.step].set(report[1:]), report[0])

    results = jnp.zeros((len(stacks[0]), width), stacks[0].dtype)
    start = _Carry(jnp.int32(0), [arrays[i] for i in changed], results, results[0, 0])
    end = jax.lax.while_loop(lambda carry: (carry.step < count) & (carry.status == 0), advance, start)
    return _constrained(end, _along_last(mesh, 0))


def _along_last(mesh: Any, ndim: int) -> NamedSharding | None:
    """Divides the last of `ndim` axes over the devices. With no axes, every device has a copy."""
    axes = (*[None] * (ndim - 1), mesh.axis_names) if mesh and ndim else ()
    return mesh and NamedSharding(mesh, PartitionSpec(*axes))


def _constrained(tree: Any, sharding: NamedSharding | None) -> Any:
    return tree if sharding is None else jax.lax.with_sharding_constraint(tree, sharding)


def _divided(stack: np.ndarray, mesh: Any) -> Any:
    """Sends each device its part. Parts of unequal size exist only inside a program, which then makes them."""
    return stack if mesh is None else spread(stack, mesh, divided=stack.shape[-1] % mesh.size == 0)


def spread(array: np.ndarray, mesh: Any, *, divided: bool = False) -> jax.Array:
    """An array that every process has, on all the devices of `mesh`: whole, or `divided` along its last axis."""
    return jax.make_array_from_callback(array.shape, _along_last(mesh, array.ndim * divided), array.__getitem__)  # type: ignore[arg-type]
