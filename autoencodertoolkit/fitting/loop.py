"""The epoch loop."""

import collections
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optax

from .._core import noise, scope
from .._core.compilation.compiled import compiled
from .._core.compilation.repeat import repeat
from .._core.compilation.tracing import Floats
from .._core.inputs import checks
from .._core.inputs.names import keywords
from .._core.mutation.graph import arrays_of, dtype_of, map_arrays, set_arrays
from ..Flux.Optimisers import AbstractRule, OptimiserState
from ..Flux.Optimisers.update import check_state, is_rule, setup
from ..training import AbstractModel
from ..training.diagnosis import explained
from ..training.step import chosen, each_task, take_step, tasks_of
from ..typing import Condition, Data, Loss, Options
from . import devices as hosts
from .batches import Batches
from .checkpoints import Checkpoint
from .history import History
from .run import Run


def fit(
    model: AbstractModel,
    data: Data,
    opt: "OptimiserState | AbstractRule | optax.GradientTransformation",
    *,
    epochs: int,
    batchsize: int = 64,
    shuffle: bool = True,
    partial: bool = True,
    condition: Condition = None,
    validation: Data = None,
    validation_condition: Condition = None,
    loss_function: Loss | None = None,
    loss_kwargs: Options | Callable[[int], Options] = None,
    patience: int | None = None,
    monitor: str | None = None,
    callback: Callable[[int, History], Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    allow_changes: bool = False,
    devices: int | Sequence[Any] | None = None,
    progress: bool = True,
) -> History:
    """Trains `model` in place: a loop of `train_` over a `DataLoader`, with many steps in each dispatch.

    Ctrl-C or a step that is not finite leaves the model and the optimiser at their last good step.

    Args:
        model: Any model that `train_` takes.
        data: An array with samples on its last axis, which may be memory-mapped, a pair `(x_in, x_out)` of
            them, or a re-iterable of such batches.
        opt: The state that `Flux.setup` returned, or a rule to set up.
        epochs: The number of passes, counting those that a checkpoint has made.
        batchsize: The number of samples in a batch of an array.
        shuffle: Whether each pass over an array has a new order.
        partial: Whether a smaller last batch is kept.
        condition: The labels or covariates of `data`, which are batched with it. Batches that a re-iterable gives
            carry their own, as dicts `{"x": x, "condition": c}`.
        validation: Data whose loss is taken after each epoch, in any form that `data` may have. That changes
            neither the model nor the random stream, and has the same noise each time.
        validation_condition: The `condition` of that data.
        loss_function: As for `train_`.
        loss_kwargs: As for `train_`, or a function from the epoch, counted from 1, to such keywords.
        patience: Stops after so many epochs without a new lowest loss, which is the validation loss if there
            is one. The model then ends with the weights of its best epoch. Only epochs with the same loss are
            compared, and a run does not stop while its `loss_kwargs` have yet to change.
        monitor: The name in `history.metrics` that `patience` watches in place of the loss, such as "val_kl". Lower
            is better, unless it is a log-likelihood, a bound or an accuracy, or is written with "-" in front.
        callback: Called as `callback(epoch, history)` after each epoch. Returning True stops the run.
        checkpoint: A file that is replaced atomically after each epoch. If it exists, the run resumes from it,
            and ends exactly as an unbroken run would. One with other data or settings is refused.
        allow_changes: Whether to resume from such a checkpoint all the same, with the new data and settings.
        devices: A number of devices, or a list such as `jax.devices()`, over which each batch is divided.
        progress: Whether to show a progress bar.

    Returns:
        The mean of each loss and named term, for each epoch.
    """
    from tqdm.auto import tqdm

    scope.require_eager("fit")
    checks.instance(model, AbstractModel, "model", "a model, such as encoder * decoder")
    state: Any = setup(opt, model) if is_rule(opt) else opt
    check_state(state)
    state.match(model)
    checks.integer(epochs, "epochs", least=0)
    patience = None if patience is None else checks.integer(patience, "patience")
    if callback is not None:
        checks.function(callback, "callback")
    mesh, sizes = hosts.mesh_of(devices), (dtype_of(model), sum(array.size for array in arrays_of(model)))
    batchsize = checks.integer(batchsize, "batchsize")
    training = Batches(data, condition, "data", *sizes, batchsize=batchsize, shuffle=shuffle, partial=partial)
    held_out = None
    if validation is not None:
        held_out = Batches(
            validation, validation_condition, "validation", *sizes, batchsize=batchsize, shuffle=False, partial=True
        )
        if training.arrays and held_out.arrays and training.arrays[0].shape[:-1] != held_out.arrays[0].shape[:-1]:
            raise ValueError(f"validation must have the features of data.{training.hint()}{held_out.hint()}")
        if training.arrays and held_out.arrays and len(training.conditions) != len(held_out.conditions):
            raise ValueError("condition and validation_condition must be given together, got only one")

    def keywords_of(epoch: int) -> dict[str, Any]:
        return keywords(loss_kwargs(epoch) if callable(loss_kwargs) else loss_kwargs, "loss_kwargs")

    run = Run(model, state, training, held_out, loss_function, keywords_of, epochs, History(monitor=monitor))
    if monitor is not None:
        _check_monitor(run, monitor)
    saved = Checkpoint(run, checkpoint, callback is not None, allow_changes)
    hosts.start(saved, mesh)
    history, leader = run.history, hosts.is_leader(mesh)
    if patience and history.best_epoch and not run.best:  # the checkpoint kept no best weights
        history.compared_from = run.done
        run.keep_if_best()
    total, initial = (training.steps and training.steps * n for n in (epochs, run.done))
    quiet = {} if progress and leader else {"disable": True}  # `disable=False` would override TQDM_DISABLE
    change: int | None = 0
    with tqdm(total=total, initial=initial or 0, unit="step", **quiet) as bar:
        for epoch in range(run.done + 1, epochs + 1):
            if patience and history.best_epoch and epoch - history.best_epoch > patience and epoch > (change or 0):
                change = run.next_change() if callable(loss_kwargs) else None
                if change is None:
                    break
            means = _epoch(run, keywords_of(epoch), mesh, bar.update)
            losses = {name: means[name] for name in ("loss", "val_loss") if name in means}
            bar.set_postfix(epoch=epoch, **losses, refresh=False)
            if patience or checkpoint is not None:
                run.keep_if_best()
            stop = hosts.follow_leader(callback is not None and _is_true(callback(epoch, history)), mesh)
            if checkpoint is not None and leader:
                saved.save(checkpoint)
            if stop:
                break
    if patience and run.best:
        set_arrays(model, run.best)
    return history


def _epoch(run: Run, options: dict[str, Any], mesh: Any, advance: Callable[[int], Any]) -> dict[str, float]:
    """Trains for an epoch, and records its losses and terms."""
    choices = chosen(run.model, (run.loss_function, options))
    with hosts.replicated(run, mesh):
        means = _means(take_step, (run.model, run.opt, choices), run.training, mesh, advance)
        if run.validation is not None:
            with noise.aside(), scope.tracking(False):
                held_out = _means(_evaluate, (run.model, choices), run.validation, mesh)
            means |= {f"val_{name}": mean for name, mean in held_out.items()}
    run.record(means, options)
    return means


@compiled
def _evaluate(model: AbstractModel, choices: tuple[Any, ...], *x: Any, condition: Condition = None) -> Floats:
    """The losses of a copy, so that what they assign is not kept."""
    return each_task(
        tasks_of(model, choices), lambda task: task.value(map_arrays(lambda array: array, model), x, condition)
    )


def _check_monitor(run: Run, monitor: str) -> None:
    """Requires a name that the losses report, before any step is taken."""
    checks.instance(monitor, str, "monitor", "the name of a metric")
    choices = chosen(run.model, (run.loss_function, run.keywords(1)))
    with noise.aside(), scope.tracking(False):
        position = run.training.position()
        arrays, _, named = next(iter(run.training))
        run.training.resume(position)
        names = _named(repeat(_evaluate, (run.model, choices), [stack[:1] for stack in arrays], 1, None, named))
    known = [*names, *(f"val_{name}" for name in names if run.validation is not None)]
    checks.choice(monitor.removeprefix("-"), known, "monitor")


def _named(results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The first objective is "loss", whatever its method is called."""
    return {"loss": next(iter(results.values()))} | results


def _means(
    function: Loss, fixed: tuple[Any, ...], batches: Batches, mesh: Any, advance: Callable[[int], Any] = int
) -> dict[str, float]:
    """One pass of `function` over the batches, and the mean of each of its results over the samples."""
    totals, samples = collections.Counter[str](), collections.Counter[str]()
    for arrays, count, named in batches:
        try:
            results = _named(repeat(function, fixed, arrays, count, mesh, named))
        except FloatingPointError as error:
            whole = [np.concatenate(stack[:count], -1) for stack in arrays]
            condition = whole.pop() if named else None
            raise explained(error, fixed[0], tuple(whole), condition) from None
        except ValueError as error:
            if "shape" in str(error):
                error.args = (
                    str(error).partition(checks.COLUMNS)[0] + batches.hint() if batches.arrays else str(error),
                )
            raise
        if not np.isfinite(results["loss"]).all() and not all(np.isfinite(stack[:count]).all() for stack in arrays):
            raise FloatingPointError(f"the loss is not finite, because {batches.argument} holds NaN or Inf")
        totals.update({name: values.sum(dtype=float) * arrays[0].shape[-1] for name, values in results.items()})
        samples.update(dict.fromkeys(results, count * arrays[0].shape[-1]))
        advance(count)
    if not samples:
        raise ValueError(f"{batches.argument} must give batches in every epoch, got none")
    return {name: float(total / samples[name]) for name, total in totals.items()}


def _is_true(value: Any) -> bool:
    """Only a boolean stops a run: a callback may end with any expression, such as a plot."""
    return value is True or value is np.True_
