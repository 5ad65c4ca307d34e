"""The only classes and functions that a file can name. Files keep these names, so none may change."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import autoencodertoolkit as AET

from .. import Flux
from .._core.mutation.ties import Tie, Transpose
from ..Flux.layers.activations import ELEMENTWISE

CLASSES: dict[str, type] = {
    "Optimisers.AccumGrad": Flux.AccumGrad,
    "Optimisers.AdaBelief": Flux.AdaBelief,
    "Optimisers.AdaDelta": Flux.AdaDelta,
    "Optimisers.AdaGrad": Flux.AdaGrad,
    "Optimisers.AdaMax": Flux.AdaMax,
    "Optimisers.Adam": Flux.Adam,
    "Optimisers.AdamW": Flux.Optimisers.AdamWRule,
    "Optimisers.AMSGrad": Flux.AMSGrad,
    "Optimisers.ClipGrad": Flux.ClipGrad,
    "Optimisers.ClipNorm": Flux.ClipNorm,
    "Optimisers.Descent": Flux.Descent,
    "Optimisers.Lion": Flux.Lion,
    "Optimisers.Momentum": Flux.Momentum,
    "Optimisers.NAdam": Flux.NAdam,
    "Optimisers.Nesterov": Flux.Nesterov,
    "Optimisers.OAdam": Flux.OAdam,
    "Optimisers.OptimiserChain": Flux.OptimiserChain,
    "Optimisers.RAdam": Flux.RAdam,
    "Optimisers.RMSProp": Flux.RMSProp,
    "Optimisers.Rprop": Flux.Rprop,
    "Optimisers.SignDecay": Flux.SignDecay,
    "Optimisers.WeightDecay": Flux.WeightDecay,
    "Flux.AdaptiveMaxPool": Flux.AdaptiveMaxPool,
    "Flux.AdaptiveMeanPool": Flux.AdaptiveMeanPool,
    "Flux.AlphaDropout": Flux.AlphaDropout,
    "Flux.BatchNorm": Flux.BatchNorm,
    "Flux.Chain": Flux.Chain,
    "Flux.Conv": Flux.Conv,
    "Flux.ConvTranspose": Flux.ConvTranspose,
    "Flux.Dense": Flux.Dense,
    "Flux.Dropout": Flux.Dropout,
    "Flux.GlobalMaxPool": Flux.GlobalMaxPool,
    "Flux.GlobalMeanPool": Flux.GlobalMeanPool,
    "Flux.LayerNorm": Flux.LayerNorm,
    "Flux.MaxPool": Flux.MaxPool,
    "Flux.MeanPool": Flux.MeanPool,
    "Flux.Parallel": Flux.Parallel,
    "Flux.Scale": Flux.Scale,
    "Flux.SkipConnection": Flux.SkipConnection,
    "Flux.Upsample": Flux.Upsample,
    "AutoEncoderToolkit.ActivationOverDims": AET.ActivationOverDims,
    "AutoEncoderToolkit.Flatten": AET.Flatten,
    "AutoEncoderToolkit.Reshape": AET.Reshape,
    "AutoEncoderToolkit.Encoder": AET.Encoder,
    "AutoEncoderToolkit.JointGaussianEncoder": AET.JointGaussianEncoder,
    "AutoEncoderToolkit.JointGaussianLogEncoder": AET.JointGaussianLogEncoder,
    "AutoEncoderToolkit.BernoulliDecoder": AET.BernoulliDecoder,
    "AutoEncoderToolkit.CategoricalDecoder": AET.CategoricalDecoder,
    "AutoEncoderToolkit.Decoder": AET.Decoder,
    "AutoEncoderToolkit.JointGaussianDecoder": AET.JointGaussianDecoder,
    "AutoEncoderToolkit.JointGaussianLogDecoder": AET.JointGaussianLogDecoder,
    "AutoEncoderToolkit.SimpleGaussianDecoder": AET.SimpleGaussianDecoder,
    "AutoEncoderToolkit.SplitGaussianDecoder": AET.SplitGaussianDecoder,
    "AutoEncoderToolkit.SplitGaussianLogDecoder": AET.SplitGaussianLogDecoder,
    "AutoEncoderToolkit.AE": AET.AEs.AE,
    "AutoEncoderToolkit.VAE": AET.VAE,
    "AutoEncoderToolkit.MMDVAE": AET.MMDVAEs.MMDVAE,
    "AutoEncoderToolkit.InfoMaxVAE": AET.InfoMaxVAE,
    "AutoEncoderToolkit.MutualInfoChain": AET.InfoMaxVAEs.MutualInfoChain,
    "AutoEncoderToolkit.HVAE": AET.HVAEs.HVAE,
    "AutoEncoderToolkit.RHVAE": AET.RHVAEs.RHVAE,
    "AutoEncoderToolkit.MetricChain": AET.RHVAEs.MetricChain,
    "AutoEncoderToolkit.NeuralGeodesic": AET.diffgeo.NeuralGeodesics.NeuralGeodesic,
    "StatsBase.UnitRangeTransform": AET.StatsBase.UnitRangeTransform,
    "StatsBase.ZScoreTransform": AET.StatsBase.ZScoreTransform,
    # Classes that Julia lacks go by their module and name here, such as "priors.Mixture".
    "ties.Tie": Tie,
    "ties.Transpose": Transpose,
    "tabular.Fill": AET.tabular.Fill,
    "tabular.MeanDecoder": AET.tabular.MeanDecoder,
    "tabular.MixedDecoder": AET.tabular.MixedDecoder,
    "tabular.NegativeBinomialDecoder": AET.tabular.NegativeBinomialDecoder,
    "tabular.PoissonDecoder": AET.tabular.PoissonDecoder,
    "tabular.TableEncoder": AET.tabular.TableEncoder,
    "priors.Normal": AET.priors.Normal,
    "priors.Mixture": AET.priors.Mixture,
    "priors.Flow": AET.priors.Flow,
    "priors.Vamp": AET.priors.Vamp,
    "samplers.Volume": AET.samplers.Volume,
    "flows.Affine": AET.flows.Affine,
    "flows.Autoregressive": AET.flows.Autoregressive,
    "flows.Planar": AET.flows.Planar,
    "models.AAE": AET.models.AAE,
    "models.BetaTCVAE": AET.models.BetaTCVAE,
    "models.FactorVAE": AET.models.FactorVAE,
    "models.FlowEncoder": AET.models.FlowEncoder,
    "models.QuantisedEncoder": AET.models.QuantisedEncoder,
    "models.RAE": AET.models.RAE,
    "models.Sphere": AET.models.Sphere,
    "models.SphericalEncoder": AET.models.SphericalEncoder,
    "models.VQVAE": AET.models.VQVAE,
    "models.WAE": AET.models.WAE,
    "models.CAE": AET.models.CAE,
    "models.CVAE": AET.models.CVAE,
    "models.IWAE": AET.models.IWAE,
}

_JAX_ACTIVATIONS = "celu elu gelu leaky_relu log_sigmoid mish relu relu6 selu sigmoid silu softplus"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Base.#identity": Flux.identity,
    "Base.#tanh": Flux.tanh,
    "Base.#vcat": Flux.vcat,
    "Base.#hcat": Flux.hcat,
    "Base.#+": operator.add,
    "Base.#-": operator.sub,
    "Base.#*": operator.mul,
    "Base.#abs2": jnp.square,
    **{f"Base.#{name}": getattr(jnp, name) for name in ("abs", "cos", "exp", "log", "sin", "sqrt")},
    **{f"NNlib.#{name}": function for name, function in ELEMENTWISE.items()},
    "NNlib.#σ": Flux.sigmoid,
    "NNlib.#hardσ": Flux.hardsigmoid,
    "NNlib.#logσ": Flux.logsigmoid,
    "NNlib.#gelu_tanh": Flux.gelu,
    "NNlib.#softmax": Flux.softmax,
    "NNlib.#logsoftmax": Flux.logsoftmax,
    "Flux.#flatten": Flux.flatten,
    "MLUtils.#flatten": Flux.flatten,
    "Flux.#normalise": Flux.normalise,
    **{f"jax.#{name}": getattr(jax.nn, name) for name in [*_JAX_ACTIVATIONS.split(), "tanh"]},
}

_CLASS_NAMES = {cls: name for name, cls in CLASSES.items()}
_FUNCTION_NAMES = {id(function): name for name, function in reversed(FUNCTIONS.items())}  # The first name wins.


def name_of(value: Any) -> str | None:
    """The name in the table of a value's class, or of a function."""
    return _CLASS_NAMES.get(type(value)) or _FUNCTION_NAMES.get(id(value))
