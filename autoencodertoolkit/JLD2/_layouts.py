"""Julia's declarations of the structs that we have too, in Flux 0.14, Optimisers 0.3 and AutoEncoderToolkit 0.1.2.

A declaration reads `Module.Name{parameters}(fields)`. A parameter is the type of the field that it names, or of the
fields that `|` joins. `#field` is that field's length, `@field` its type of element, and `:field` its value.
`field::Dense|Chain` admits only those classes. Names are in Julia's normal form, so μ is U+03BC.
"""

import re
from typing import NamedTuple

from .._core.inputs.names import ascii_name
from ._format import Type, short_name

_DECLARATIONS = """
Flux.AdaptiveMaxPool{#out+2 #out}(out)
Flux.AdaptiveMeanPool{#out+2 #out}(out)
Flux.AlphaDropout{p rng}(p active rng)
Flux.BatchNorm{λ β|γ ϵ|momentum μ|σ²}(λ β γ μ σ² ϵ momentum affine track_stats active chs)
Flux.Chain{layers}(layers)
Flux.Conv{#stride #pad σ weight bias}(σ weight bias stride pad dilation groups)
Flux.ConvTranspose{#stride #pad σ weight bias}(σ weight bias stride pad outpad dilation groups)
Flux.Dense{σ weight bias}(weight bias σ)
Flux.Dropout{p dims rng}(p dims active rng)
Flux.GlobalMaxPool()
Flux.GlobalMeanPool()
Flux.LayerNorm{λ diag ϵ #size}(λ diag ϵ size affine)
Flux.MaxPool{#k #pad}(k pad stride)
Flux.MeanPool{#k #pad}(k pad stride)
Flux.Parallel{connection layers}(connection layers)
Flux.Scale{σ scale bias}(scale bias σ)
Flux.SkipConnection{layers connection}(layers connection)
Flux.Upsample{:mode scale size}(scale size)

Optimisers.AccumGrad(n)
Optimisers.AdaBelief(eta beta epsilon)
Optimisers.AdaDelta(rho epsilon)
Optimisers.AdaGrad(eta epsilon)
Optimisers.AdaMax(eta beta epsilon)
Optimisers.Adam(eta beta epsilon)
Optimisers.AMSGrad(eta beta epsilon)
Optimisers.ClipGrad(delta)
Optimisers.ClipNorm(omega p throw)
Optimisers.Descent{eta}(eta)
Optimisers.Leaf{rule state}(rule state frozen)
Optimisers.Lion(eta beta)
Optimisers.Momentum(eta rho)
Optimisers.NAdam(eta beta epsilon)
Optimisers.Nesterov(eta rho)
Optimisers.OAdam(eta beta epsilon)
Optimisers.OptimiserChain{opts}(opts)
Optimisers.RAdam(eta beta epsilon)
Optimisers.RMSProp(eta rho epsilon centred)
Optimisers.Rprop{eta}(eta ell gamma)
Optimisers.SignDecay(lambda)
Optimisers.WeightDecay(lambda)

StatsBase.UnitRangeTransform{@min min}(len dims unit min scale)
StatsBase.ZScoreTransform{@mean mean}(len dims mean scale)

AutoEncoderToolkit.ActivationOverDims(σ dims)
AutoEncoderToolkit.Flatten()
AutoEncoderToolkit.Reshape(shape)
AutoEncoderToolkit.Encoder{encoder}(encoder)
AutoEncoderToolkit.JointGaussianEncoder{encoder μ σ}(encoder μ σ)
AutoEncoderToolkit.JointGaussianLogEncoder{encoder μ logσ}(encoder μ logσ)
AutoEncoderToolkit.BernoulliDecoder{decoder}(decoder)
AutoEncoderToolkit.CategoricalDecoder{decoder}(decoder)
AutoEncoderToolkit.Decoder{decoder}(decoder)
AutoEncoderToolkit.JointGaussianDecoder{decoder μ σ}(decoder μ σ)
AutoEncoderToolkit.JointGaussianLogDecoder{decoder μ logσ}(decoder μ logσ)
AutoEncoderToolkit.SimpleGaussianDecoder{decoder}(decoder)
AutoEncoderToolkit.SplitGaussianDecoder{μ σ}(μ σ)
AutoEncoderToolkit.SplitGaussianLogDecoder{μ logσ}(μ logσ)
AutoEncoderToolkit.AEs.AE{encoder decoder}(encoder decoder)
AutoEncoderToolkit.VAEs.VAE{encoder decoder}(encoder decoder)
AutoEncoderToolkit.MMDVAEs.MMDVAE{vae}(vae)
AutoEncoderToolkit.InfoMaxVAEs.InfoMaxVAE{vae}(vae mi)
AutoEncoderToolkit.InfoMaxVAEs.MutualInfoChain(data::Dense|Chain latent::Dense|Chain mlp::Chain)
AutoEncoderToolkit.HVAEs.HVAE{vae}(vae)
AutoEncoderToolkit.RHVAEs.MetricChain(mlp::Chain diag::Dense lower::Dense)
AutoEncoderToolkit.RHVAEs.RHVAE{vae}(vae metric_chain centroids_data centroids_latent L M T λ)
AutoEncoderToolkit.diffgeo.NeuralGeodesics.NeuralGeodesic(mlp::Chain z_init z_end)
"""


class Layout(NamedTuple):
    """One declaration.

    Attributes:
        fields: Julia's name of each field, by ours.
        positions: The position of the parameter that is a field's type, by Julia's name of the field.
        classes: The names of the classes that a field admits, if it does not admit all that we would put there.
    """

    name: str
    parameters: list[str]
    fields: dict[str, str]
    positions: dict[str, int]
    classes: dict[str, list[str]]


def _parse(name: str, parameters: str, declared: str) -> Layout:
    fields = dict(field.partition("::")[::2] for field in declared.split())
    positions = {f: i for i, group in enumerate(parameters.split()) for f in group.split("|") if f in fields}
    classes = {field: names.split("|") for field, names in fields.items() if names}
    return Layout(name, parameters.split(), {ascii_name(field): field for field in fields}, positions, classes)


LAYOUTS = {
    short_name(Type(parts[0])): _parse(*parts) for parts in re.findall(r"([\w.]+)(?:{(.*)})?\((.*)\)", _DECLARATIONS)
}
"""By the names of `_table`."""
