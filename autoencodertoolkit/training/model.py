"""The contract of a model: its objectives, and for an autoencoder how it encodes and decodes."""

from typing import Any, ClassVar, NamedTuple

import jax

from .._core.inputs import checks
from .._core.inputs.names import keywords
from .._core.mutation.module import Module, entries
from .._core.scope import report
from ..typing import Array, Condition, Loss, Options, Penalty, Samples, Scalar


class Objective(NamedTuple):
    """One of the losses that a step descends in turn.

    Attributes:
        name: The model's method that computes it, called as `name(*batch)`, and its name in `history.metrics`.
        trains: The fields of the model that it trains. By default, all that no other objective names.
        label: What `verbose=True` calls it, if not by its name.
    """

    name: str
    trains: tuple[str, ...] = ()
    label: str = ""


class AbstractModel(Module):
    """Anything that `train_` and `fit` can train. A subclass defines its fields and its `loss`.

    Attributes:
        objectives: Its losses. `loss_function` replaces the first, and only that one gets `loss_kwargs`.
    """

    objectives: ClassVar[tuple[Objective, ...]] = (Objective("loss", label="Loss"),)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if unused := [name for name in ("step", "objective") if callable(vars(cls).get(name))]:
            raise TypeError(f"{cls.__name__}.{unused[0]} would not be called: declare objectives, or define after_step")
        super().__init_subclass__(**kwargs)

    def loss(self, *batch: Any, **options: Any) -> Any:
        """The default loss: a scalar, or a scalar and a dict of named terms."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, x), or be given a loss_function")

    def after_step(self) -> None:
        """Runs at the end of each step, and may assign to the model's arrays."""

    def call_loss(self, name: str, function: Loss | None, batch: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Calls the method of the objective `name`, or the user's `function` that replaces it."""
        return getattr(self, name)(*batch, **options) if function is None else function(self, *batch, **options)

    def trained_fields(self) -> dict[str, tuple[str, ...] | None]:
        """The fields that each objective trains. None stands for the whole model."""
        fields = [name for name in entries(self) or () if name not in self.auxiliary]
        claimed = {field for objective in self.objectives for field in objective.trains}
        if unknown := sorted(claimed - set(fields)):
            raise ValueError(f"an objective of {type(self).__name__} must train some of {fields}, got {unknown}")
        rest = tuple(field for field in fields if field not in claimed) if claimed else None
        return {objective.name: objective.trains or rest for objective in self.objectives}


class AbstractAutoEncoder(AbstractModel):
    """A model that encodes data and decodes it again. It has an `encoder` and a `decoder`, or wraps one that does."""

    samplewise = True

    def conditioned(self, inputs: Array, condition: Condition) -> Array:
        """What the encoder or the decoder gets, for data or codes and their condition."""
        if condition is not None:
            raise TypeError(
                f"condition needs a conditional model, such as AET.models.CVAE, got one for {type(self).__name__}"
            )
        return inputs

    def encode(self, x: Samples, condition: Condition = None) -> Any:
        """The encoder's output."""
        inner = autoencoder_of(self)
        return inner.encoder(inner.conditioned(x, condition))

    def decode(self, z: Array, condition: Condition = None) -> Any:
        """The decoder's output."""
        inner = autoencoder_of(self)
        return inner.decoder(inner.conditioned(z, condition))


class AbstractDeterministicAutoEncoder(AbstractAutoEncoder):
    """An autoencoder whose code is a point."""


class AbstractVariationalAutoEncoder(AbstractAutoEncoder):
    """An autoencoder whose code is a distribution."""


def autoencoder_of(model: Any) -> Any:
    """What has the `encoder` and the `decoder`: the model itself, or the `vae` or `ae` that it is built around."""
    inner = getattr(model, "vae", None) or getattr(model, "ae", model)
    if not hasattr(inner, "encoder") or not hasattr(inner, "decoder"):
        raise TypeError(f"model must have an encoder and a decoder, got {checks.describe(model)}")
    return inner


def penalty(outputs: Any, reg_function: Penalty | None, reg_kwargs: Options, reg_strength: float) -> Scalar | float:
    """reg_strength · reg_function(outputs, **reg_kwargs), or zero without a function."""
    checks.numbers(reg_strength=reg_strength)
    if reg_function is None:
        return 0.0
    checks.function(reg_function, "reg_function")
    report(
        penalty=(value := checks.scalar(reg_function(outputs, **keywords(reg_kwargs, "reg_kwargs")), "reg_function"))
    )
    return reg_strength * value


def target(x_in: Samples, x_out: Samples | None = None) -> Samples:
    """What a loss compares with: `x_out`, or without one the input itself."""
    for argument, x in (("x", x_in), ("x_out", x_in if x_out is None else x_out)):
        checks.instance(x, jax.Array, argument, "an array")
        checks.not_empty(x, argument)
    return x
