"""What to write in place of a Julia name that is absent here, or that Julia's own packages have renamed."""

import sys
from collections.abc import Callable
from typing import NoReturn

from .names import ascii_name


def _each(advice: str, names: str) -> dict[str, str]:
    """One piece of advice for several names, each of which it may mention as `{}`."""
    return {name: advice.replace("{}", name) for name in names.split()}


def _renamed(**names: str) -> dict[str, str]:
    return {old: f"its name is now {new}" for old, new in names.items()}


_NETWORKS = _renamed(
    JointEncoder="JointGaussianEncoder", JointLogEncoder="JointGaussianLogEncoder",
    SimpleDecoder="SimpleGaussianDecoder", JointDecoder="JointGaussianDecoder",
    JointLogDecoder="JointGaussianLogDecoder", SplitDecoder="SplitGaussianDecoder",
    SplitLogDecoder="SplitGaussianLogDecoder", AbstractVariationalLogDecoder="AbstractGaussianLogDecoder",
    AbstractVariationalLinearDecoder="AbstractGaussianLinearDecoder",
)  # fmt: skip

_OPTIMISERS = {
    **_renamed(
        ADAM="Adam", ADAMW="AdamW", NADAM="NAdam", OADAM="OAdam", RADAM="RAdam", ADAGrad="AdaGrad",
        ADADelta="AdaDelta", ClipValue="ClipGrad", Optimiser="OptimiserChain",
    ),
    **_each("call Flux.adjust_(opt, eta) after each epoch, or use an optax schedule", "ExpDecay InvDecay"),
    "train_": "write a loop of AET.train_(model, x, opt, loss_function=loss), or call AET.fit",
}  # fmt: skip

_LOSSES = _each(
    "write it with jax.numpy, or see optax.losses",
    "binary_focal_loss dice_coeff_loss focal_loss label_smoothing siamese_contrastive_loss tversky_loss",
)

_FLUX = {
    **_OPTIMISERS,
    **_LOSSES,
    **_each("write Flux.Losses.{}", "hinge_loss poisson_loss squared_hinge_loss"),
    **_each(
        "write opt = Flux.setup(rule, model) and Flux.gradient(loss, model), or Flux.trainables(model) for the arrays",
        "params Params",
    ),
    **_each("write Flux.loadmodel_(model, Flux.state(source))", "loadparams_"),
    **_each("subclass AET.Module, and name in `untrained` the fields to leave alone", "functor layer trainable"),
    **_each(
        "write it as an AET.Module, or wrap a layer of equinox.nn as the manual's page on models shows",
        "Bilinear Embedding EmbeddingBag GRU GRUv3 GroupNorm InstanceNorm LSTM Maxout MultiHeadAttention "
        "PairwiseFusion PixelShuffle RNN",
    ),
    **_each("write jnp.{}(x)", "ones_like zeros_like"),
    **_each("write np.stack(arrays, -1)", "batch stack"),
    **_each("write list(np.moveaxis(x, -1, 0))", "unbatch unstack"),
    **_each("write Flux.DataLoader(data, batchsize=n), with -1 for single samples", "BatchView eachbatch eachobs"),
    **_each("write Flux.getobs(data, indices)", "ObsView obsview"),
    **_each("write Flux.gpu(x) or Flux.cpu(x)", "cpu_device get_device gpu_device"),
    **_each("write jax.lax.stop_gradient(x)", "ignore ignore_derivatives"),
    **_each("write jax.{}, on a function of arrays", "hessian jacobian"),
    "CrossCor": "write Flux.Conv, which flips its kernel",
    "DepthwiseConv": "write Flux.Conv(size, (n_in, n_out), groups=n_in)",
    "Optimise": "write Flux.Optimisers, with opt = Flux.setup(rule, model)",
    "Data": "write Flux.DataLoader",
    "MLUtils": "its functions are in Flux itself, as Flux.splitobs is",
    "NNlib": "its functions are in Flux itself, as Flux.relu is",
    "Zygote": "write Flux.gradient or Flux.withgradient",
    "batched_mul": 'write jnp.einsum("ijb,jkb->ikb", A, B)',
    "batched_transpose": "write A.swapaxes(0, 1)",
    "f16": "models compute in float32, or in float64 after Flux.f64",
    "fill_like": "write jnp.full_like(x, value)",
    "identity_init": "pass init=np.eye",
    "kfolds": "use sklearn.model_selection.KFold on range(n)",
    "logsumexp": "write jax.nn.logsumexp(x, axis)",
    "outputsize": "write jax.eval_shape(model, np.zeros(size, np.float32)).shape",
    "pullback": "write Flux.withgradient(f, model), or jax.vjp",
    "unsqueeze": "write np.expand_dims(x, dims - 1)",
}

_RANDOM = {
    **_each(
        "write `with Random.seeded(seed):` for a stream of its own, which has the numbers of Xoshiro(seed)",
        "AbstractRNG GLOBAL_RNG MersenneTwister TaskLocalRNG Xoshiro default_rng",
    ),
    "bitrand": "write Random.rand(*dims) < 0.5",
    "rand_": "write x = Random.rand(x.dtype, x.shape)",
    "randexp": "write -np.log1p(-Random.rand(*dims))",
    "randn_": "write x = Random.randn(x.dtype, x.shape)",
    "randperm_": "write x = Random.randperm(len(x))",
    "shuffle_": "write x = Random.shuffle(x)",
}

_STATSBASE = {
    **_each("write np.{}(x), with axis=dims - 1 and keepdims=True for dims", "mean median percentile quantile sum"),
    **_each("write np.{}(x, ddof=1), with axis=dims - 1 and keepdims=True for dims", "std var"),
    **_each("write scipy.stats.{}", "entropy iqr kurtosis mode sem"),
    **_each(
        "write np.searchsorted(np.cumsum(w), Random.rand() * np.sum(w)) for a weighted index",
        "AnalyticWeights FrequencyWeights ProbabilityWeights Weights pweights weights wsample",
    ),
    "Histogram": "write np.histogram(x, edges)",
    "cor": "write np.corrcoef(x, rowvar=False)",
    "corspearman": "write scipy.stats.spearmanr(x, y).statistic",
    "countmap": "write collections.Counter(x)",
    "cov": "write np.cov(x, rowvar=False)",
    "ecdf": "write scipy.stats.ecdf(x).cdf.evaluate",
    "geomean": "write scipy.stats.gmean(x)",
    "reconstruct_": "write y = StatsBase.reconstruct(t, y)",
    "sample_": "write x = StatsBase.sample(values, x.shape)",
    "transform_": "write x = StatsBase.transform(t, x)",
    "zscore": "write scipy.stats.zscore(x, axis, ddof=1)",
}

_TOP = {
    **_NETWORKS,
    **{name: f"write AET.{name}s.{name}" for name in ("AE", "HVAE", "MMDVAE", "RHVAE")},
    **_each("release 0.1.2 of Julia's package has dropped it: subclass AET.AbstractModel", "IRMAEs RBFs"),
    "MetricChain": "write AET.RHVAEs.MetricChain",
    "MutualInfoChain": "write AET.InfoMaxVAEs.MutualInfoChain",
    "regularization": "pass a function of your own as the loss's reg_function",
}

_ADVICE = {
    "": _TOP,
    "Flux": _FLUX,
    "Flux.Losses": _LOSSES,
    "Flux.Optimisers": _OPTIMISERS | _each("write Flux.{}", "destructure trainables"),
    "Flux.Train": _OPTIMISERS,
    "Random": _RANDOM,
    "StatsBase": _STATSBASE,
    "utils": {"shuffle_data": "write Flux.shuffleobs(data)"},
}


def explaining(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a public module. It only raises, with advice if there is any."""
    table = _ADVICE.get(module.partition(".")[2], _NETWORKS)

    def missing(name: str) -> NoReturn:
        spelt, defined = ascii_name(name), vars(sys.modules[module])
        near = [f"write {other}" for other in (spelt, f"{spelt}_") if other in defined]
        advice = [*near, *(table[other] for other in (spelt, f"{spelt}_") if other in table)]
        raise AttributeError(": ".join([f"module {module!r} has no attribute {name!r}", *advice[:1]]))

    return missing
