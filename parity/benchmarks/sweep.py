"""Times other sizes and other features than the benchmark's, here and in PyTorch.

Usage: python -m parity.benchmarks.sweep [TEXT...], which runs the cases whose names hold one of the texts.
"""

import sys

from parity.benchmarks.benchmark import race, two_processes

WIDE, TINY = ([8, 128, 128, 128, 128, 2], 256), ([10, 32, 2], 32)
# Each names a function that `sweep_ours.py` and `sweep_torch.py` both define, and its arguments.
CASES = {
    **{f"AE 784-512-512-8, batch {n}": ("step", [784, 512, 512, 8], n) for n in (1, 32, 1024)},
    **{f"AE 20-64-64-4, batch {n}": ("step", [20, 64, 64, 4], n) for n in (1, 128, 4096)},
    "AE 16-48×12-3, batch 64": ("step", [16, *[48] * 12, 3], 64),
    "AE 32-150-275-50-35, batch 5000": ("step", [32, 150, 275, 50, 35], 5000),
    "AE 17000-130-185-3, batch 1": ("step", [17_000, 130, 185, 3], 1),
    "AE 20-64-64-4, forward, batch 64": ("forward", [20, 64, 64, 4], 64),
    "AE 600-48-3, forward, batch 2500": ("forward", [600, 48, 3], 2500),
    "wide AE, BatchNorm and Dropout": ("step", *WIDE, "Adam", True),
    **{f"wide AE, {rule}": ("step", *WIDE, rule) for rule in ("Descent", "Momentum", "RMSProp", "AdaGrad", "AdaDelta")},
    **{f"wide AE, {rule}": ("step", *WIDE, rule) for rule in ("AdamW", "AdaMax", "NAdam", "RAdam", "AMSGrad")},
    **{f"RHVAE, latent {n}": ("rhvae", n) for n in (3, 16, 64)},
    **{f"3×3 convolutions on 64×64×3, batch {n}": ("images", n) for n in (1, 32)},
    "4×4 convolutions with stride 2 on 32×32×3, batch 128": ("strided", 128),
    "3×3×3 convolutions on 16×16×16×1, batch 8": ("volumes", 8),
    "3×3 convolution in 4 groups on 32×32×32, batch 32": ("grouped", 4),
    "3×3 depthwise convolution on 32×32×32, batch 32": ("grouped", 32),
    **{
        f"{name} AE, {what}": (function, *sizes, *extra)
        for name, sizes in (("tiny", TINY), ("wide", WIDE))
        for what, (function, *extra) in {
            "plain step": ["step"],
            "pure reg_function": ["regularised", True],
            "plain reg_function": ["regularised", False],
            "plain withgradient": ["by_hand", False],
            "pure withgradient": ["by_hand", True],
            "plain layer": ["own_layer", False, False],
            "pure layer": ["own_layer", True, False],
            "plain layer in fit": ["own_layer", False, True],
            "pure layer in fit": ["own_layer", True, True],
            "forward": ["forward"],
            "loss": ["loss"],
        }.items()
    },
    **{
        f"{what}, {'-'.join(map(str, sizes))}, batch {n}": ("part", what, sizes, n)
        for what in ("tied AE", "CVAE", "mixture prior", "WAE", "VQ-VAE", "reconstruct")
        for sizes, n in (([12, 40, 4], 48), ([300, 200, 12], 600))
    },
    "DataLoader, 10,000 × 784": ("loader",),
    "pullback_metric, 2,000 points": ("pullback", 2000),
    "update_metric_": ("update_metric",),
    "save and load 3 MB": ("files",),
    "a script's epoch": ("script",),
}


def main(texts):
    print("| Case | Ours, ms | PyTorch, ms | × PyTorch |\n|---|---|---|---|")
    with two_processes() as processes:
        for name, spec in CASES.items():
            if not texts or any(text in name for text in texts):
                spec = [tuple(part) if isinstance(part, list) else part for part in spec]
                ours, theirs, _ = race(processes, ("sweep_ours", *spec), ("sweep_torch", *spec), seconds=0.15)
                print(f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
