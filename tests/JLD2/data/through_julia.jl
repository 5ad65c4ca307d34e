# Writes through_julia.jld2: what Julia saves after it has loaded a file of ours. Make that file with
#   vae = tests.JLD2.helpers.families()["vae"]
#   models = {"exact": HVAE(vae), "julias": HVAE(vae, exact_dynamics=False)}
#   JLD2.jldsave("ours.jld2", models=models, tied=tests.JLD2.helpers.tied())

import AutoEncoderToolkit, JLD2

JLD2.save("through_julia.jld2", JLD2.load("ours.jld2"))
