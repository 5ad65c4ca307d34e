"""The whole job, from the start of a process to its saved model: the command line beside pythae's pipeline.

Both train a 784-512-10 Bernoulli VAE on binarised MNIST, with batches of 128 and Adam at 5e-4.
Usage: python -m parity.benchmarks.whole_job [--data MNIST_FOLDER] [--epochs 3 5] [--no-peer]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PYTHAE = """
import sys, numpy as np, torch
from pythae.models import VAE, VAEConfig
from pythae.pipelines import TrainingPipeline
from pythae.trainers import BaseTrainerConfig

images = torch.tensor(np.load(sys.argv[1]), dtype=torch.float32)
model = VAE(VAEConfig(input_dim=(784,), latent_dim=10, reconstruction_loss="bce"))
batches = {"per_device_train_batch_size": 128, "per_device_eval_batch_size": 128}
config = BaseTrainerConfig(output_dir=sys.argv[2], num_epochs=5, learning_rate=5e-4, **batches)
TrainingPipeline(model=model, training_config=config)(train_data=images[:60_000], eval_data=images[60_000:])
"""
OURS = "-m autoencodertoolkit --samples first --model vae --hidden 512 --latent 10 --batchsize 128 --rate 5e-4"


def timed(name, arguments, cache):
    start, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True, env=environment)
    loss = re.findall(r"(?:Eval loss:|test loss) ([\d.]+)", done.stdout + done.stderr)[-1]
    print(f"{name:36}{time.perf_counter() - start:6.1f} s   loss {float(loss):.1f}", flush=True)


if __name__ == "__main__":
    from autoencodertoolkit import datasets

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--epochs", nargs="+", default=["5", "5", "3"])
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    images = np.concatenate([part.features for part in datasets.mnist(options.data)], -1)
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := str(Path(folder, "mnist.npy")), np.ascontiguousarray(images.T.reshape(-1, 784) > 0.5, np.uint8))
        if options.peer:
            timed("pythae, 5 epochs", ["-c", PYTHAE, file, folder], folder)
        for run, epochs in enumerate(options.epochs):
            name = f"ours, {epochs} epochs" + ", compiling included" * (run == 0)
            timed(name, [*OURS.split(), "--data", file, "--out", folder, "--epochs", epochs], folder)
