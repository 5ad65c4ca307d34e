"""PyTorch's side of `sweep.py`."""

import functools
import io
import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

from parity.benchmarks import torch_peer as peer

RULES = {
    "Adam": functools.partial(optim.Adam, fused=True),
    "AdamW": functools.partial(optim.AdamW, fused=True),
    "AMSGrad": functools.partial(optim.Adam, amsgrad=True, fused=True),
    "Descent": functools.partial(optim.SGD, fused=True),
    "Momentum": functools.partial(optim.SGD, momentum=0.9, fused=True),
    "AdaGrad": functools.partial(optim.Adagrad, fused=True),
    "RMSProp": optim.RMSprop,
    "AdaDelta": optim.Adadelta,
    "AdaMax": optim.Adamax,
    "NAdam": optim.NAdam,
    "RAdam": optim.RAdam,
}


def network(sizes, normalised=False):
    layers = []
    for linear, activation in zip(*[iter(peer.hidden(nn.ReLU, *sizes[:-1]))] * 2, strict=True):
        layers += [linear, activation, *([nn.BatchNorm1d(linear.out_features), nn.Dropout(0.1)] if normalised else [])]
    return nn.Sequential(*layers, nn.Linear(*sizes[-2:]))


def problem(sizes, n, normalised=False):
    return nn.Sequential(network(sizes, normalised), network(sizes[::-1], normalised)), torch.randn(n, sizes[0])


def step(sizes, n, rule="Adam", normalised=False):
    model, x = problem(sizes, n, normalised)
    optimiser = RULES[rule](model.parameters(), 1e-4)

    def run():
        optimiser.zero_grad()
        (value := F.mse_loss(model(x), x)).backward()
        optimiser.step()
        return value.item()

    return run


def by_hand(sizes, n, pure):
    return step(sizes, n)


def own_layer(sizes, n, pure, fitted):
    (model, x), gain = problem(sizes, n), nn.ParameterList([torch.ones(sizes[-1])])
    return peer.stepper(lambda: F.mse_loss(model[1](gain[0] * model[0](x)), x), model, gain)


def part(what, sizes, n):
    (features, width, latent), (ae, x), extra = sizes, problem(sizes, n), 5 * (what == "CVAE")
    down, up = network([features + extra, width, 2 * latent]), network([latent + extra, width, features])
    shapes = (width,), (features,), (10, latent), (10, latent), (10,)
    *biases, means, logsigmas, logits = others = nn.ParameterList(map(torch.randn, shapes))
    labels, book, counts = torch.arange(n) % 5, torch.randn(128, 2), torch.ones(128)

    def error(reconstruction):
        return (reconstruction - x).square().sum(1).mean()

    def tied():
        first, _, second = ae[0]
        return F.mse_loss((ae[0](x) @ second.weight + biases[0]).relu() @ first.weight + biases[1], x)

    def cvae():
        z, kl, _ = peer.sample(down, torch.cat([x, hot := F.one_hot(labels, 5)], 1))
        return error(up(torch.cat([z, hot], 1))) / 2 + kl.mean()

    def mixture():
        z, _, log_q = peer.sample(down, x)
        joint = logits.log_softmax(0) - (((z[:, None] - means) / logsigmas.exp()) ** 2 / 2 + logsigmas).sum(2)
        return error(up(z)) / 2 + (log_q - joint.logsumexp(1)).mean()

    def wae():
        prior = torch.randn_like(z := ae[0](x))
        squares = (torch.cdist(a, b) ** 2 / (2 * latent) for a, b in ((z, z), (prior, prior), (z, prior)))
        zz, pp, zp = (sum(s / (s + d) for s in (0.1, 0.2, 0.5, 1, 2, 5, 10)).mean() for d in squares)
        return error(ae[1](z)) + 10 * (zz + pp - 2 * zp)

    def vqvae():
        runs = (z := ae[0](x)).detach().view(-1, 2)
        nearest = book[chosen := torch.cdist(runs, book).argmin(1)].view_as(z)
        book.mul_(0.99 * counts[:, None]).index_add_(0, chosen, runs, alpha=0.01)
        book.div_(counts.mul_(0.99).add_(torch.bincount(chosen, minlength=128), alpha=0.01).clamp_(1e-3)[:, None])
        return error(ae[1](z + (nearest - z).detach())) + (z - nearest).square().sum(1).mean() / 4

    if what == "reconstruct":
        return torch.no_grad()(lambda: ae(x).numpy())
    losses = {"tied AE": tied, "CVAE": cvae, "mixture prior": mixture, "WAE": wae, "VQ-VAE": vqvae}
    return peer.stepper(losses[what], ae, down, up, others)


def regularised(sizes, n, pure):
    model, x = problem(sizes, n)
    return peer.stepper(lambda: F.mse_loss(model[1](z := model[0](x)), x) + 0.1 * (z**2).mean(), model)


def forward(sizes, n):
    model, x = problem(sizes, n)
    return torch.no_grad()(lambda: model(x).numpy())


def loss(sizes, n):
    model, x = problem(sizes, n)
    return torch.no_grad()(lambda: F.mse_loss(model(x), x).item())


def rhvae(d):
    """`torch_peer.rhvae` in any number of dimensions, with the update of the stored metric left out as there."""
    encoder, decoder, chain = peer.wide(8, 2 * d), peer.wide(d, 8), peer.wide(8, d * (d + 1) // 2)
    x, data, (rows, columns) = torch.randn(64, 8), torch.randn(64, 8), torch.tril_indices(d, d, -1)

    def kinetic(rho, G):
        return 0.5 * ((rho * peer.times(G, rho)).sum(-1) - torch.logdet(G))

    def objective():
        out, centroids = chain(data), encoder(data)[:, :d]
        L = torch.diag_embed(out[:, :d].exp())
        L[:, rows, columns] = out[:, d:]
        M = (L @ L.mT).flatten(1) / len(L)

        def g_inv(z):
            return ((-((z[:, None] - centroids) ** 2).sum(-1) / d).exp() @ M).view(-1, d, d) + 0.01 * torch.eye(d)

        z, _, logq = peer.sample(encoder, x)
        G = g_inv(z)
        rho = peer.times(torch.linalg.cholesky(G.detach().inverse()), torch.randn_like(z)) / peer.BETA0**0.5
        logq = logq - kinetic(rho, G)
        for k in range(1, 4):
            rho = rho - 1.5 * peer.EPSILON * z
            z = z + 3 * peer.EPSILON * peer.times(G, rho)
            G, rho = g_inv(z), (rho - peer.EPSILON / 2 * z) * peer.cooling(k)
        return (10 * peer.half_square(decoder(z) - x) + 0.1 * (peer.half_square(z) + kinetic(rho, G) + logq)).mean()

    return peer.stepper(objective, encoder, decoder, chain)


def images(n):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(),
        nn.ConvTranspose2d(32, 16, 3, 2, 1, 1), nn.ReLU(), nn.Upsample(scale_factor=2), nn.Conv2d(16, 3, 3, 1, 1),
    )  # fmt: skip
    return peer.autoencoder(model, torch.rand(n, 3, 64, 64))


def strided(n):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU(),
        nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(32, 3, 4, 2, 1),
    )  # fmt: skip
    return peer.autoencoder(model, torch.rand(n, 3, 32, 32))


def volumes(n):
    down = nn.Conv3d(1, 16, 3, 1, 1), nn.ReLU(), nn.AvgPool3d(2), nn.Conv3d(16, 32, 3, 1, 1), nn.ReLU()
    return peer.autoencoder(nn.Sequential(*down, nn.ConvTranspose3d(32, 1, 3, 2, 1, 1)), torch.rand(n, 1, 16, 16, 16))


def grouped(groups):
    layers = nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1, groups=groups), nn.ReLU(), nn.Conv2d(32, 3, 1)
    return peer.autoencoder(nn.Sequential(*layers), torch.rand(32, 3, 32, 32))


def loader():
    batches = DataLoader(TensorDataset(torch.rand(10_000, 784)), 128, shuffle=True)
    return lambda: sum(1 for _ in batches)


def pullback(n):
    jacobian, z = torch.vmap(torch.func.jacfwd(peer.wide(2, 8))), torch.randn(n, 2)
    return torch.no_grad()(lambda: (J := jacobian(z)).mT @ J)


def update_metric():
    arguments = peer.wide(8, 4), peer.wide(8, 3), torch.randn(256, 8)
    return torch.no_grad()(lambda: peer.metric(*arguments))


def save(state):
    """As durably as `JLD2.save`, which waits for the disk."""
    with tempfile.TemporaryFile() as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
        file.seek(0)
        return io.BytesIO(file.read())


def files():
    model, _ = problem([784, 512, 8], 1)
    return lambda: model.load_state_dict(torch.load(save(model.state_dict())))


def script():
    encoder, decoder, data, held_out = peer.wide(8, 4), peer.wide(2, 8), torch.randn(10_000, 8), torch.randn(1000, 8)
    current = [held_out]

    def objective():
        z, kl, _ = peer.sample(encoder, current[0])
        return (peer.half_square(decoder(z) - current[0]) + 0.5 * kl).mean()

    take_step = peer.stepper(objective, encoder, decoder)

    def run():
        for current[0] in data[torch.randperm(len(data))].split(256):
            take_step()
        current[0] = held_out
        with torch.no_grad():
            save([encoder.state_dict(), decoder.state_dict(), objective().item()])

    return run
