"""Races the VAE of distreqx's tutorial, as `docs/examples/tutorial.py` has it, against one written on Equinox.

    python -m parity.benchmarks.tutorial_race MNIST_FOLDER

Both are 784-512-2 and take 1,000 Adam steps of 128 binarised images, with the test set's ELBO every 100 steps.
Each run has a fresh process. Its time covers making the model and compiling, but not imports or reading the data.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from distreqx import distributions as dx

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random

HIDDEN, LATENT, BATCH, RATE, ROUNDS, STEPS = 512, 2, 128, 5e-4, 10, 100


def toolkit(train, test, seed):
    Random.seed_(seed)
    # Equinox starts this layer at such a scale. Flux's small weights and zero biases learn more slowly.
    hidden = Flux.Dense(
        0.4 * Random.randn(np.float32, HIDDEN, LATENT), 0.4 * Random.randn(np.float32, HIDDEN), Flux.relu
    )
    decoder = AET.BernoulliDecoder(Flux.Chain(hidden, Flux.Dense(HIDDEN, len(train), Flux.sigmoid)))
    vae = AET.JointGaussianLogEncoder(len(train), LATENT, [HIDDEN], [Flux.relu], Flux.identity) * decoder
    opt = Flux.setup(Flux.Adam(RATE), vae)
    for _ in range(ROUNDS):
        images = train[:, Random.sample(range(train.shape[1]), STEPS * BATCH)]
        AET.fit(vae, images, opt, epochs=1, batchsize=BATCH, progress=False)
        loss = -AET.evaluation.elbo(vae, test).elbo
    return loss


class DirectVAE(eqx.Module):
    trunk: eqx.nn.Linear
    mean: eqx.nn.Linear
    log_scale: eqx.nn.Linear
    decoder: eqx.nn.MLP

    def __init__(self, pixels, key):
        keys = jax.random.split(key, 4)
        self.trunk = eqx.nn.Linear(pixels, HIDDEN, key=keys[0])
        self.mean = eqx.nn.Linear(HIDDEN, LATENT, key=keys[1])
        self.log_scale = eqx.nn.Linear(HIDDEN, LATENT, key=keys[2])
        self.decoder = eqx.nn.MLP(LATENT, pixels, HIDDEN, depth=1, key=keys[3])

    def elbo(self, x, key):
        hidden = jax.nn.relu(self.trunk(x))
        posterior = dx.MultivariateNormalDiag(self.mean(hidden), jnp.exp(self.log_scale(hidden)))
        prior = dx.MultivariateNormalDiag(jnp.zeros(LATENT), jnp.ones(LATENT))
        likelihood = dx.Independent(dx.Bernoulli(logits=self.decoder(posterior.sample(key))))
        return likelihood.log_prob(x) - posterior.kl_divergence(prior)


def direct(train, test, seed):
    train, test = np.ascontiguousarray(train.T), np.ascontiguousarray(test.T)
    rng, (first, key) = np.random.default_rng(seed), jax.random.split(jax.random.key(seed))
    model, adam = DirectVAE(train.shape[1], first), optax.adam(RATE)
    state = adam.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def mean_loss(model, x, key):
        return -jax.vmap(model.elbo)(x.astype(jnp.float32), jax.random.split(key, len(x))).mean()

    @eqx.filter_jit
    def step(model, state, x, key):
        key, now = jax.random.split(key)
        updates, state = adam.update(eqx.filter_grad(mean_loss)(model, x, now), state)
        return eqx.apply_updates(model, updates), state, key

    for _ in range(ROUNDS):
        for _ in range(STEPS):
            model, state, key = step(model, state, train[rng.integers(len(train), size=BATCH)], key)
        loss = float(mean_loss(model, test, key))
    return loss


def timed(contestant, folder, seed):
    train, test = (np.asarray(Flux.flatten(split.features)) > 0.5 for split in AET.datasets.mnist(folder))
    wall, cpu = time.perf_counter(), time.process_time()
    return contestant(train, test, seed), time.perf_counter() - wall, time.process_time() - cpu


def report(contestant, label, loss, wall, cpu):
    print(f"{contestant.__name__:8} {label}: test loss {loss:.2f}, {wall:.1f} s, {cpu:.1f} s of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a folder of MNIST's IDX files")
    parser.add_argument("--repeats", type=int, default=3, help="seeds for each contestant (default: 3)")
    options = parser.parse_args()
    results = {toolkit: [], direct: []}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for seed in range(options.repeats):
            for contestant, runs in results.items():
                runs.append(pool.submit(timed, contestant, options.folder, seed).result())
                report(contestant, f"seed {seed}", *runs[-1])
    for contestant, runs in results.items():
        report(contestant, "median", *map(statistics.median, zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
