"""The update rules of Optimisers.jl 0.3.

A rule acts on one array at a time and keeps its state in Julia's layout, so that a state which Julia saved
resumes exactly. Rules whose formula and state are optax's call optax. The Adam family does not: Julia
tracks the products βᵗ where optax counts steps, and several members place ϵ differently.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, dataclass_transform

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ..._core.inputs import checks
from ..._core.inputs.names import julia_keywords, respelt
from ..._core.mutation.module import Bookkeeping
from ..._core.mutation.printing import name_of

State = Any
Pair = tuple[float, float]


def hyperparameter(name: str, value: Any, like: Any) -> Any:
    """`value` as floats in the shape of `like`, checked."""
    if np.shape(value) != np.shape(like) or np.asarray(value).dtype.kind not in "fiu":
        expected = f"{len(like)} numbers" if np.ndim(like) else "a number"
        raise TypeError(f"{name} must be {expected}, got {checks.describe(value)}")
    if name == "eta" and not 0 <= value < np.inf:
        raise ValueError(
            f"the learning rate eta must be finite and not negative, got {value}. "
            "Julia's 10^-3 is 1e-3: in Python 10^-3 is -9."
        )
    return tuple(map(float, value)) if np.ndim(like) else float(value)


if TYPE_CHECKING:
    from equinox._module._module import _ModuleMeta
else:
    _ModuleMeta = type(Bookkeeping)


@dataclass_transform(field_specifiers=(eqx.field,))
class _RuleType(_ModuleMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        kwargs = {"centred" if name == "centered" else name: value for name, value in kwargs.items()}
        rule = super().__call__(*args, **respelt(cls, kwargs))
        for field in dataclasses.fields(rule):
            if isinstance(field.default, float | tuple):
                vars(rule)[field.name] = hyperparameter(field.name, getattr(rule, field.name), field.default)
        return rule


class AbstractRule(Bookkeeping, metaclass=_RuleType):
    """How to turn the gradient of an array into a step. Its float fields can change without recompiling."""

    def init(self, x: np.ndarray) -> State:
        """The state for an array like `x`."""
        return None

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        """The next state, and the step to subtract from `x`."""
        raise NotImplementedError

    def is_due(self, state: State) -> Any:
        """Whether the next step is passed on to later rules, or is None for always."""
        return None

    def links(self) -> list["AbstractRule"]:
        """The single rules that this one is made of."""
        return [self]

    def summary(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={name_of(v)}' for k, v in vars(self).items())})"


def _average(decay: float, old: Array, new: Array) -> Array:
    return optax.tree.update_moment(new, old, decay, 1)


def _running_products(beta: Pair, x: np.ndarray) -> tuple[Any, ...]:
    return tuple(np.asarray(beta, x.dtype))


class Descent(AbstractRule):
    """Plain gradient descent."""

    eta: float = 0.1

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        return state, self.eta * dx


class Momentum(AbstractRule):
    """Descent with a velocity that decays by ρ."""

    eta: float = 0.01
    rho: float = 0.9

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        velocity, _ = optax.trace(self.rho).update(self.eta * dx, optax.TraceState(state))
        return velocity, velocity


class Nesterov(Momentum):
    """Momentum that looks a step ahead."""

    eta: float = 0.001

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        step, (velocity,) = optax.trace(self.rho, nesterov=True).update(self.eta * dx, optax.TraceState(-state))
        return -velocity, step


class RMSProp(AbstractRule):
    """Divides by a running root mean square of the gradient, or if `centred` by its standard deviation."""

    eta: float = 0.001
    rho: float = 0.9
    epsilon: float = 1e-8
    centred: bool = eqx.field(default=False, static=True)

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x), np.zeros_like(x) if self.centred else False

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        square, mean = state
        if self.centred:
            rule = optax.scale_by_stddev(self.rho, self.epsilon, eps_in_sqrt=False)
            step, (mean, square) = rule.update(dx, optax.ScaleByRStdDevState(mean, square))
        else:
            rule = optax.scale_by_rms(self.rho, self.epsilon, eps_in_sqrt=False)
            step, (square,) = rule.update(dx, optax.ScaleByRmsState(square))
        return (square, mean), self.eta * step


class AdaGrad(AbstractRule):
    """Divides by the root of the sum of all squared gradients."""

    eta: float = 0.1
    epsilon: float = 1e-8

    def init(self, x: np.ndarray) -> State:
        return np.full_like(x, self.epsilon)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        total = state + dx**2
        return total, self.eta * dx / (jnp.sqrt(total) + self.epsilon)


class AdaDelta(AbstractRule):
    """Scales by the ratio of recent steps to recent gradients. It has no learning rate."""

    rho: float = 0.9
    epsilon: float = 1e-8

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x), np.zeros_like(x)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        step, new = optax.scale_by_adadelta(self.rho, self.epsilon).update(dx, optax.ScaleByAdaDeltaState(*state))
        return tuple(new), step


class Adam(AbstractRule):
    """Steps by the mean gradient over its root mean square, both corrected for starting at zero."""

    eta: float = 0.001
    beta: Pair = (0.9, 0.999)
    epsilon: float = 1e-8

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x), np.zeros_like(x), _running_products(self.beta, x)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        m, v, beta_t, *extra = state
        m = _average(self.beta[0], m, dx)
        v = self._second_moment(v, m, dx)
        step, *extra = self._step(m, v, beta_t, dx, *extra)
        return (m, v, (beta_t[0] * self.beta[0], beta_t[1] * self.beta[1]), *extra), step

    def _second_moment(self, v: Array, m: Array, dx: Array) -> Array:
        return _average(self.beta[1], v, dx**2)

    def _step(self, m: Array, v: Array, beta_t: Pair, dx: Array, *extra: Array) -> tuple[Array, ...]:
        return (self._normalised(self.eta * m, v, beta_t, 1 - beta_t[0]),)

    def _normalised(self, m: Array, v: Array, beta_t: Pair, divisor: Any = 1) -> Array:
        """m / (divisor · (√v̂ + ϵ)), as one fraction: XLA runs each division by a scalar as a kernel of its own."""
        correction = 1 - beta_t[1]
        return m * correction / (divisor * (jnp.sqrt(v * correction) + self.epsilon * correction))


class AdamWRule(Adam):
    """The AdamW of Optimisers.jl 0.4, whose weight decay is multiplied by the learning rate if `couple`."""

    lambda_: float = 0.0
    couple: bool = eqx.field(default=True, static=True)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        state, step = super().apply(state, x, dx)
        return state, step + self._decay() * x

    def as_chain(self) -> "OptimiserChain":
        """The rule of Optimisers.jl 0.3 that takes the same steps at this learning rate."""
        return OptimiserChain(Adam(self.eta, self.beta, self.epsilon), WeightDecay(self._decay()))

    def _decay(self) -> float:
        return self.eta * self.lambda_ if self.couple else self.lambda_


class AdaMax(Adam):
    """Adam with the largest recent gradient in place of the root mean square."""

    def _second_moment(self, v: Array, m: Array, dx: Array) -> Array:
        return jnp.maximum(self.beta[1] * v, jnp.abs(dx))

    def _normalised(self, m: Array, v: Array, beta_t: Pair, divisor: Any = 1) -> Array:
        return m / (divisor * (v + self.epsilon))


class AdaBelief(Adam):
    """Adam with the gradient's variance in place of its mean square."""

    epsilon: float = 1e-16

    def _second_moment(self, v: Array, m: Array, dx: Array) -> Array:
        return _average(self.beta[1], v, (dx - m) ** 2) + self.epsilon


class NAdam(Adam):
    """Adam with Nesterov momentum."""

    def _step(self, m: Array, v: Array, beta_t: Pair, dx: Array, *extra: Array) -> tuple[Array, ...]:
        b1, b2 = self.beta
        ahead = b1 / (1 - b1 * beta_t[0]) * m + (1 - b1) / (1 - beta_t[0]) * dx
        return (self._normalised(self.eta * ahead, b2 * v, beta_t),)


class RAdam(Adam):
    """Adam that trusts its second moment only once enough steps have made it reliable."""

    def init(self, x: np.ndarray) -> State:
        return *super().init(x), 1

    def _step(self, m: Array, v: Array, beta_t: Pair, dx: Array, *extra: Array) -> tuple[Array, ...]:
        (t,), limit = extra, 2 / (1 - self.beta[1]) - 1
        rho = limit - 2 * t * beta_t[1] / (1 - beta_t[1])
        rectifier = jnp.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
        return self.eta / (1 - beta_t[0]) * jnp.where(rho > 4, self._normalised(rectifier * m, v, beta_t), m), t + 1


class OAdam(Adam):
    """Optimistic Adam: twice the present step less the previous one."""

    beta: Pair = (0.5, 0.9)

    def init(self, x: np.ndarray) -> State:
        return *super().init(x), np.zeros_like(x)

    def _step(self, m: Array, v: Array, beta_t: Pair, dx: Array, *extra: Array) -> tuple[Array, ...]:
        (step,) = super()._step(m, v, beta_t, dx)
        return 2 * step - extra[0], step


class AMSGrad(Adam):
    """Adam with the largest second moment so far, and no correction for the start."""

    def init(self, x: np.ndarray) -> State:
        return (np.full_like(x, self.epsilon),) * 3

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        m, v = _average(self.beta[0], state[0], dx), _average(self.beta[1], state[1], dx**2)
        largest = jnp.maximum(state[2], v)
        return (m, v, largest), self.eta * m / (jnp.sqrt(largest) + self.epsilon)


class Lion(AbstractRule):
    """Steps by the sign of a running gradient, in the form that Optimisers.jl 0.3 has."""

    eta: float = 0.001
    beta: Pair = (0.9, 0.999)

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        b1, b2 = self.beta
        state = _average(b2, dx, state)
        return state, self.eta * jnp.sign((b2 - b1) * dx + b1 * state)


class Rprop(AbstractRule):
    """Steps by the gradient's sign, with a size that changes by the factors `ell` within the bounds `gamma`."""

    eta: float = 0.001
    ell: Pair = (0.5, 1.2)
    gamma: Pair = (1e-6, 50.0)

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x), np.full_like(x, self.eta)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        agreement, size = state[0] * dx, state[1]
        size = jnp.where(agreement > 0, jnp.minimum(size * self.ell[1], self.gamma[1]), size)
        size = jnp.where(agreement < 0, jnp.maximum(size * self.ell[0], self.gamma[0]), size)
        dx = jnp.where(agreement < 0, 0, dx)
        return (dx, size), size * jnp.sign(dx)


class WeightDecay(AbstractRule):
    """Adds λx, the gradient of an L2 penalty."""

    lambda_: float = 5e-4

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        return state, dx + self.lambda_ * x


class SignDecay(AbstractRule):
    """Adds λ·sign(x), the gradient of an L1 penalty."""

    lambda_: float = 1e-3

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        return state, dx + self.lambda_ * jnp.sign(x)


class ClipGrad(AbstractRule):
    """Limits each element of the gradient to ±δ."""

    delta: float = 10.0

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        return state, jnp.clip(dx, -self.delta, self.delta)


class ClipNorm(AbstractRule):
    """Limits the p-norm of each array's gradient to ω. A gradient that is not finite always raises."""

    omega: float = 10.0
    p: float = eqx.field(default=2.0, static=True)
    throw: bool = eqx.field(default=True, static=True)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        largest = jnp.abs(dx).max(initial=jnp.finfo(dx.dtype).tiny) if self.p else 1  # keeps the powers in range
        return state, dx * jnp.minimum(self.omega / largest / jnp.linalg.norm(dx.ravel() / largest, self.p), 1)


class AccumGrad(AbstractRule):
    """Passes on the mean of every `n` gradients, and nothing in between."""

    n: int = eqx.field(static=True, converter=lambda n: checks.integer(n, "n"))

    def init(self, x: np.ndarray) -> State:
        return np.zeros_like(x), 1

    def is_due(self, state: State) -> Any:
        return state[1] >= self.n  # `adjust_` may have lowered n

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        total = jnp.where(state[1] == 1, 0, state[0]) + dx / self.n
        return (total, jnp.where(self.is_due(state), 1, state[1] + 1)), jnp.where(self.is_due(state), total, 0)


class OptimiserChain(AbstractRule):
    """Applies rules in turn, each to the step of the one before."""

    opts: tuple[AbstractRule, ...]

    def __init__(self, *opts: AbstractRule) -> None:
        for rule in opts:
            checks.instance(rule, AbstractRule, "each of opts", "a rule, such as Adam(1e-3)")
        self.opts = opts

    def init(self, x: np.ndarray) -> State:
        return tuple(rule.init(x) for rule in self.opts)

    def is_due(self, state: State) -> Any:
        return _all_due(self.opts, state)

    def apply(self, state: State, x: Array, dx: Array) -> tuple[State, Array]:
        states = []
        for position, (rule, old) in enumerate(zip(self.opts, state, strict=True)):
            new, dx = rule.apply(old, x, dx)
            if (due := _all_due(self.opts[:position], state)) is not None:
                new, dx = optax.tree.where(due, (new, dx), (old, jnp.zeros_like(dx)))
            states.append(new)
        return tuple(states), dx

    def links(self) -> list[AbstractRule]:
        return [link for rule in self.opts for link in rule.links()]

    def summary(self) -> str:
        return f"OptimiserChain({', '.join(rule.summary() for rule in self.opts)})"


def _all_due(rules: tuple[AbstractRule, ...], states: tuple[State, ...]) -> Any:
    conditions = [rule.is_due(state) for rule, state in zip(rules, states, strict=False)]
    return jax.tree.reduce(jnp.logical_and, conditions) if jax.tree.leaves(conditions) else None


@julia_keywords
def AdamW(
    eta: float = 0.001, beta: Pair = (0.9, 0.999), lambda_: float = 0.0, epsilon: float = 1e-8, *, couple: bool = False
) -> AbstractRule:
    """Adam, then weight decay.

    As in Optimisers.jl 0.3, the decay is not multiplied by the learning rate. With `couple` it is, as it is by
    default in Optimisers.jl 0.4 and in PyTorch.
    """
    checks.instance(couple, bool, "couple")
    rule = AdamWRule(eta, beta, epsilon, lambda_, couple)
    return rule if couple else rule.as_chain()
