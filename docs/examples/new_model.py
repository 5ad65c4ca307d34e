"""A family of your own: a conditional VAE whose codes keep a digit's style, and hide which digit it is."""

import argparse

import jax

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random


@AET.pure  # its methods depend on their arguments alone, so they are traced only once
class Fair(AET.AbstractVAEVariant):
    """A `VAE`, in the inherited field `vae`, whose codes hide a label from an adversary."""

    adversary: Flux.Chain

    objectives = AET.Objective("loss"), AET.Objective("guess", trains=("adversary",))

    def loss(self, x, *, condition, secrecy=10.0):
        terms = AET.VAEs.elbo_terms(self.vae, x, condition=condition)
        loglikelihood, kl = terms.means()  # which reports both
        return kl - loglikelihood - secrecy * self.error(terms.outputs.z, condition)

    def guess(self, x, *, condition):
        return self.error(self.vae(x, latent=True, condition=condition).z, condition)

    def error(self, z, labels):
        logits = self.adversary(z)
        AET.report(accuracy=(logits.argmax(0) == labels).mean())
        return Flux.logitcrossentropy(logits, jax.nn.one_hot(labels, len(logits), axis=0))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a short run on 8x8 digits")
parser.add_argument("--data", help="a folder of MNIST's IDX files (default: download them)")
args = parser.parse_args()
Random.seed_(42)

images, labels = (AET.datasets.digits() if args.small else AET.datasets.mnist(args.data)).train
x, hidden = Flux.flatten(images) > 0.5, ([128], [Flux.relu])
encoder = AET.JointGaussianLogEncoder(len(x) + 10, 8, *hidden, Flux.identity)
cvae = AET.models.CVAE(encoder, AET.BernoulliDecoder(len(x), 8 + 10, *hidden, Flux.sigmoid), n_classes=10)
model = Fair(cvae, Flux.Chain(Flux.Dense(8, 32, Flux.relu), Flux.Dense(32, 10)))

history = AET.fit(model, x, Flux.Adam(1e-3), epochs=5, condition=labels, partial=False)
print(history.to_frame().round(2))
print(f"ELBO: {AET.evaluation.elbo(model, x, condition=labels).elbo:.2f}")
