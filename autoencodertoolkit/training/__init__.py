"""One training step, written once for every model."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
from jaxtyping import Array, Float

from .._core import noise, scope
from .._core.compilation.compiled import compiled, prepare
from .._core.compilation.tracing import Floats
from .._core.inputs import checks
from .._core.inputs.arrays import Data
from .._core.inputs.names import Options, keywords
from .._core.mutation.autodiff import value_and_gradient
from .._core.mutation.graph import Path
from .._core.mutation.module import Module
from .._core.mutation.structure import AsGiven, keywords_for
from .._core.noise import Key
from .._core.user_code.trust import is_plain, is_trusted
from ..Flux.Optimisers.state import OptimiserState
from ..Flux.Optimisers.update import check_state, descend
from .diagnosis import explained

Scalar = Float[Array, ""]
Loss = Callable[..., Any]
Batch = tuple[Any, ...]


class AbstractModel(Module):
    """Anything that `train_` and `fit` can train. A subclass defines its fields and its `loss`.

    Attributes:
        loss_names: What `verbose=True` calls each loss of a step.
    """

    loss_names: ClassVar[tuple[str, ...]] = ("Loss",)

    def loss(self, *batch: Any, **options: Any) -> Scalar:
        """The default loss."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, x), or be given a loss_function")

    def objective(self, batch: Batch, loss_function: Loss | None, loss_kwargs: dict[str, Any]) -> Scalar:
        """Calls a user's loss function, or else the default."""
        checks.function(function := type(self).loss if loss_function is None else loss_function, "loss_function")
        return function(self, *batch, **loss_kwargs)

    def step(self, opt: OptimiserState, batch: Batch, *loss: Any) -> tuple[Scalar, ...]:
        """Changes a traced model by one step, and returns its losses. `loss` is passed on to `objective`."""
        return (minimise(lambda model: model.objective(batch, *loss), self, opt),)


class AbstractAutoEncoder(AbstractModel):
    """A model that encodes data and decodes it again."""


class AbstractDeterministicAutoEncoder(AbstractAutoEncoder):
    """An autoencoder whose code is a point."""


class AbstractVariationalAutoEncoder(AbstractAutoEncoder):
    """An autoencoder whose code is a distribution."""


def minimise(loss: Callable[[Any], Any], model: Any, opt: OptimiserState, part: Path = ()) -> Scalar:
    """One step down `loss(model)`, for the whole of a traced model or a part. Returns the loss before it."""
    draws: list[Any] = []

    def loss_of(model: Any) -> Scalar:
        with noise.remembered(draws), scope.training(True):  # a line search must see the same noise
            return checks.scalar(loss(model), "loss_function")

    value, _, gradients = value_and_gradient(lambda model: (loss_of(model), None), model)
    descend(opt, model, gradients, part, value, scope.repeated(loss_of))
    return value


def loss_call(model: AbstractModel, function: Loss | None, options: Options, argument: str) -> tuple[Any, ...]:
    """A loss function with its keywords, as `step` takes them."""
    given = keywords(options, argument)
    own_method = function is None and not is_trusted(type(model)) and is_plain(type(model).loss)
    return function, AsGiven(given) if own_method else keywords_for(function, given)


def penalty(outputs: Any, reg_function: Loss | None, reg_kwargs: Options, reg_strength: float) -> Any:
    """reg_strength · reg_function(outputs, **reg_kwargs), or zero without a function."""
    if reg_function is None:
        return 0.0
    checks.function(reg_function, "reg_function")
    return reg_strength * checks.scalar(reg_function(outputs, **keywords(reg_kwargs, "reg_kwargs")), "reg_function")


def target(x_in: Data, x_out: Data | None = None) -> Array:
    """What a loss compares with: `x_out`, or without one the input itself."""
    for argument, x in (("x", x_in), ("x_out", x_in if x_out is None else x_out)):
        checks.instance(x, jax.Array, argument, "an array")
        checks.not_empty(x, argument)
    return x


@compiled
def take_step(model: AbstractModel, opt: OptimiserState, loss: Any, key: tuple[Key] | None, *x: Any) -> Floats:
    """`model.step` as one program. A `loss` of None is the default, which costs a call less to take apart.

    The key comes in a tuple, so that it is not taken for data.
    """
    with noise.using(key[0] if key else None):
        return Floats(model.step(opt, x, *(loss or (None, {}))))


def train(model: AbstractModel, args: tuple[Any, ...], loss: Any, verbose: bool, loss_return: bool, key: Key) -> Any:
    """The work of every `train_`. `args` is the batch followed by the optimiser state."""
    if len(args) < 2:
        raise TypeError(f"train_ expects (model, x, opt) or (model, x_in, x_out, opt), got {1 + len(args)} arguments")
    check_state(args[-1])
    scope.require_eager("train_")
    try:
        program, arguments, visits = prepare(
            take_step, model, args[-1], loss, None if key is None else (key,), *args[:-1]
        )
        losses = program.run(arguments, visits)
    except FloatingPointError as error:
        raise explained(error, model, args[:-1]) from None
    if verbose:
        for name, value in zip(model.loss_names, losses, strict=True):
            print(f"{name}: {value:.8g}")
    return None if not loss_return else losses[0] if len(losses) == 1 else tuple(losses)


def trainer(family: type[AbstractModel]) -> Callable[..., Any]:
    """The `train_` of a family of models."""

    def train_(
        model: AbstractModel, *args: Any, loss_function: Loss | None = None, loss_kwargs: Options = None,
        verbose: bool = False, loss_return: bool = False, key: Key = None,
    ) -> float | None:  # fmt: skip
        """Takes one optimiser step, in place: `train_(model, x, opt)` or `train_(model, x_in, x_out, opt)`.

        Args:
            model: The model to change.
            *args: The batch, then the state that `Flux.setup` returned.
            loss_function: Called as `loss_function(model, *batch, **loss_kwargs)`, in place of the model's loss.
            loss_kwargs: Keywords for the loss. A new value among them compiles nothing.
            verbose: Whether to print the loss.
            loss_return: Whether to return the loss, as it was before the step.
            key: Fixes the noise, in place of the global stream.

        Raises:
            FloatingPointError: If the loss, its gradient or the result is not finite. Nothing has changed then.
        """
        if not issubclass(type(model), family if loss_function is None else AbstractModel):
            raise TypeError(f"model must be of type {family.__name__}, got {checks.describe(model)}")
        default = loss_function is None and loss_kwargs is None
        loss = None if default else loss_call(model, loss_function, loss_kwargs, "loss_kwargs")
        return train(model, args, loss, verbose, loss_return, key)

    train_.__qualname__ = "train_"
    return train_


train_ = trainer(AbstractModel)
