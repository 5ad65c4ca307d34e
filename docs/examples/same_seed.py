import numpy as np

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, StatsBase

Random.seed_(42)
angle = 6 * Random.rand(np.float32, 1, 500)
raw = np.vstack([np.cos(angle), np.sin(angle), angle]) + 0.1 * Random.randn(np.float32, 3, 500)
data = StatsBase.standardize(StatsBase.ZScoreTransform, raw, dims=2)
train, test = Flux.splitobs(data, at=0.8, shuffle=True)

encoder = AET.JointGaussianLogEncoder(3, 2, [32], [Flux.tanh], Flux.identity)
decoder = AET.SimpleGaussianDecoder(3, 2, [32], [Flux.tanh], Flux.identity)
vae = encoder * decoder
opt = Flux.Train.setup(Flux.Optimisers.Adam(1e-2), vae)
for epoch in range(1, 5):
    for x in Flux.DataLoader(train, batchsize=50, shuffle=True):
        AET.VAEs.train_(vae, x, opt, loss_kwargs={"beta": 0.1})
    print(f"epoch {epoch}: loss {AET.VAEs.loss(vae, test, beta=0.1):.3f}")
print(f"next draw: {Random.rand():.15f}")
