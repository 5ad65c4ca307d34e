"""A new model in one file: the importance-weighted autoencoder (Burda, Grosse & Salakhutdinov 2016)."""

import argparse

import jax
import jax.numpy as jnp

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random


class IWAE(AET.AbstractVAEVariant):
    """A `VAE`, in the inherited field `vae`, that is trained on a tighter bound."""

    def loss(self, x, *, k=5):
        """-⟨log (1/k) Σᵢ p(x|zᵢ) p(zᵢ) / q(zᵢ|x)⟩, with k draws zᵢ ~ q(z|x) for each sample."""
        encoder, decoder = self.vae.encoder, self.vae.decoder
        x, posterior = jax.tree.map(lambda array: jnp.repeat(array, k, axis=-1), (x, encoder(x)))
        z = AET.VAEs.reparameterize(encoder, posterior)
        log_p = AET.decoder_loglikelihood(x, z, decoder) + AET.spherical_logprior(z)
        log_weights = (log_p - AET.encoder_logposterior(z, encoder, posterior)).reshape(-1, k)
        return jnp.log(k) - jax.nn.logsumexp(log_weights, axis=1).mean()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a short run on 8x8 digits")
parser.add_argument("--data", help="a folder of MNIST's IDX files (default: download them)")
args = parser.parse_args()
Random.seed_(42)

data = AET.datasets.digits() if args.small else AET.datasets.mnist(args.data)
train, test = (Flux.flatten(split.features) > 0.5 for split in data)
sizes = len(train), 16, [128], [Flux.tanh]
iwae = IWAE(AET.JointGaussianLogEncoder(*sizes, Flux.identity) * AET.BernoulliDecoder(*sizes, Flux.sigmoid))
opt = Flux.setup(Flux.Adam(1e-3), iwae)

AET.train_(iwae, train[:, :64], opt, verbose=True)
AET.fit(iwae, train, opt, epochs=4, partial=False)

test = test[:, :1000]
print(f"ELBO: {AET.evaluation.elbo(iwae, test).elbo:.2f}")
print(f"Bound with k = 5: {-iwae.loss(test):.2f}")
print(f"log p(x), from 256 draws: {AET.evaluation.log_marginal_likelihood(iwae, test, n_samples=256).mean():.2f}")
