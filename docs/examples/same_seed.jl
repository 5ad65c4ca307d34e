import AutoEncoderToolkit as AET
import Flux, Random, StatsBase
using Printf

Random.seed!(42)
angle = 6 .* rand(Float32, 1, 500)
raw = vcat(cos.(angle), sin.(angle), angle) .+ 0.1f0 .* randn(Float32, 3, 500)
data = StatsBase.standardize(StatsBase.ZScoreTransform, raw, dims=2)
train, test = Flux.splitobs(data, at=0.8, shuffle=true)

encoder = AET.JointGaussianLogEncoder(3, 2, [32], [Flux.tanh], Flux.identity)
decoder = AET.SimpleGaussianDecoder(3, 2, [32], [Flux.tanh], Flux.identity)
vae = encoder * decoder
opt = Flux.Train.setup(Flux.Optimisers.Adam(1e-2), vae)
for epoch in 1:4
    for x in Flux.DataLoader(train, batchsize=50, shuffle=true)
        AET.VAEs.train!(vae, x, opt; loss_kwargs=(β=0.1f0,))
    end
    @printf("epoch %d: loss %.3f\n", epoch, AET.VAEs.loss(vae, test; β=0.1f0))
end
@printf("next draw: %.15f\n", rand())
