"""One optimiser step: for each objective of a model in turn, its gradient and an update of what it trains."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast, overload

from .._core import noise, scope
from .._core.compilation.compiled import compiled, prepare
from .._core.compilation.tracing import Floats
from .._core.inputs import checks
from .._core.inputs.names import keywords
from .._core.mutation.autodiff import value_and_gradient
from .._core.mutation.structure import AsGiven, keywords_for
from .._core.user_code.trust import is_plain, is_trusted
from ..Flux.Optimisers.state import OptimiserState
from ..Flux.Optimisers.update import check_state, descend
from ..typing import Condition, Data, Key, Loss, Options, Scalar
from .diagnosis import explained
from .model import AbstractModel


class Task(NamedTuple):
    """An objective as one call wants it: with the fields to train, and a user's function and keywords."""

    name: str
    fields: tuple[str, ...] | None
    function: Loss | None
    options: dict[str, Any]

    def value(self, model: AbstractModel, batch: tuple[Any, ...], condition: Condition) -> Scalar:
        """The loss, whose terms are reported."""
        options = self.options if condition is None else self.options | {"condition": condition}
        value = model.call_loss(self.name, self.function, batch, options)
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
            scope.report(**value[1])
            value = value[0]
        return checks.scalar(value, "loss_function")


def chosen(model: AbstractModel, *given: tuple[Loss | None, dict[str, Any]]) -> tuple[Any, ...]:
    """A user's function and keywords for each of the first objectives, in one tuple that is quick to take apart."""
    flat: tuple[Any, ...] = ()
    trusted = is_trusted(cls := type(model))
    for objective, (function, options) in zip(cls.objectives, given, strict=False):
        if function is not None:
            checks.function(function, "loss_function")
        own_method = function is None and not trusted and is_plain(getattr(cls, objective.name))
        flat += function, AsGiven(options) if own_method else keywords_for(function, options)
    return flat if trusted else (*flat, repr(cls.objectives))  # a new program, should a user's class change them


def tasks_of(model: AbstractModel, choices: tuple[Any, ...] | None) -> list[Task]:
    """A task for each objective, with what was `chosen` for it."""
    pairs = zip(*[iter(choices or ())] * 2, strict=False)
    return [Task(name, fields, *next(pairs, (None, {}))) for name, fields in model.trained_fields().items()]


@compiled
def take_step(
    model: AbstractModel, opt: OptimiserState, choices: tuple[Any, ...] | None, *x: Any,
    condition: Condition = None, key: Key = None,
) -> Floats:  # fmt: skip
    """A step as one program, which returns each loss and term."""
    results = each_task(tasks_of(model, choices), lambda task: _descend(task, model, opt, x, condition))
    model.after_step()
    return results


def each_task(tasks: Sequence[Task], loss_of: Callable[[Task], Scalar]) -> Floats:
    """The loss of each task in turn, each followed by the terms that it is the first to report."""
    results = Floats()
    for task in tasks:
        with scope.collecting() as terms:
            results[task.name] = loss_of(task)
        results.update({name: term for name, term in terms.items() if name not in results})
    return results


def _descend(task: Task, model: Any, opt: OptimiserState, batch: tuple[Any, ...], condition: Condition) -> Scalar:
    """One step down a loss. Returns its value before the step."""
    draws: list[Any] = []

    def loss_of(model: AbstractModel) -> Scalar:
        with noise.remembered(draws), scope.training(True):  # a line search must see the same noise
            return task.value(model, batch, condition)

    value, _, gradients = value_and_gradient(lambda model: (loss_of(model), None), model)
    descend(opt, model, gradients, task.fields, value, scope.repeated(loss_of))
    return value


def train(
    model: AbstractModel, args: tuple[Any, ...], choices: tuple[Any, ...] | None, condition: Condition,
    verbose: bool, loss_return: bool, key: Key,
) -> Any:  # fmt: skip
    """The work of every `train_`. `args` is `(x, opt, None)` or `(x_in, x_out, opt)`."""
    args = args[:2] if args[2] is None else args
    check_state(args[-1])
    scope.require_eager("train_")
    given = {} if condition is None and key is None else {"condition": condition, "key": key}
    try:
        program, arguments, traces = prepare(take_step, model, args[-1], choices, *args[:-1], **given)
        results = program.run(arguments, traces)
    except FloatingPointError as error:
        raise explained(error, model, args[:-1], condition) from None
    objectives = type(model).objectives
    if verbose:
        for name, _, label in objectives:
            print(f"{label or name}: {results[name]:.8g}")
    if not loss_return:
        return None
    return results[objectives[0].name] if len(objectives) == 1 else tuple(results[name] for name, _, _ in objectives)


class Trainer[M: AbstractModel](Protocol):
    """The two call forms of a `train_`."""

    @overload
    def __call__(
        self, model: M, x: Data, opt: OptimiserState, *, condition: Condition = None, loss_function: Loss | None = None,
        loss_kwargs: Options = None, verbose: bool = False, loss_return: bool = False, key: Key = None,
    ) -> Any: ...  # fmt: skip

    @overload
    def __call__(
        self, model: M, x_in: Data, x_out: Data, opt: OptimiserState, /, *, condition: Condition = None,
        loss_function: Loss | None = None, loss_kwargs: Options = None, verbose: bool = False,
        loss_return: bool = False, key: Key = None,
    ) -> Any: ...  # fmt: skip


def trainer[M: AbstractModel](family: type[M]) -> Trainer[M]:
    """The `train_` of a family of models."""

    def train_(
        model: M, x: Data, opt: OptimiserState, opt_after_target: OptimiserState | None = None, *,
        condition: Condition = None, loss_function: Loss | None = None, loss_kwargs: Options = None,
        verbose: bool = False, loss_return: bool = False, key: Key = None,
    ) -> float | tuple[float, ...] | None:  # fmt: skip
        """Takes one optimiser step, in place: `train_(model, x, opt)` or `train_(model, x_in, x_out, opt)`.

        Args:
            model: The model to change.
            x: A batch.
            opt: The state that `Flux.setup` returned, or else the target.
            opt_after_target: That state, if a target has taken its place.
            condition: The labels or covariates of the batch, which each loss gets under this keyword.
            loss_function: Called as `loss_function(model, *batch, **loss_kwargs)`, in place of the model's loss.
            loss_kwargs: Keywords for the loss. A new value among them compiles nothing.
            verbose: Whether to print the loss.
            loss_return: Whether to return the loss as it was before the step, or a tuple if the model has several.
            key: Fixes the noise, in place of the global stream.

        Raises:
            FloatingPointError: If the loss, its gradient or the result is not finite. Nothing has changed then.
        """
        if not issubclass(cls := type(model), family if loss_function is None else AbstractModel):
            raise TypeError(f"model must be of type {family.__name__}, got {checks.describe(model)}")
        default = loss_function is None and loss_kwargs is None and cls.objectives is AbstractModel.objectives
        choices = None if default else chosen(model, (loss_function, keywords(loss_kwargs, "loss_kwargs")))
        return train(model, (x, opt, opt_after_target), choices, condition, verbose, loss_return, key)

    train_.__qualname__ = "train_"
    return cast(Trainer[M], train_)


train_ = trainer(AbstractModel)
