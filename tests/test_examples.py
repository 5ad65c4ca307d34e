"""Each script of `docs/examples` runs at its small size and does what it says."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import autoencodertoolkit as AET
from autoencodertoolkit import JLD2
from tests.support import assert_same

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and returns its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--small", *arguments])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


def test_every_example_has_a_test():
    for path in EXAMPLES.glob("*.py"):
        assert any(name.startswith(f"test_{path.stem}") for name in globals()), path.name


def test_quickstart(run):
    script = run("quickstart")
    assert script["history"].train_loss[-1] < script["history"].train_loss[0]
    assert np.isfinite(script["energies"]).all() and script["found"].length > 0
    assert_same(JLD2.load("results/quickstart.jld2", "rhvae"), script["rhvae"])
    assert Path("results/quickstart.png").is_file()


def test_pipeline_resumes_as_if_unbroken(run, capsys):
    run("pipeline", "--out", "whole")
    with pytest.raises(SystemExit):
        run("pipeline", "--out", "broken", "--stop-after", "2")
    capsys.readouterr()
    run("pipeline", "--out", "broken")
    assert capsys.readouterr().out.startswith("Epoch 3:")
    for name, entry in (("epoch_0004.jld2", "model_state"), ("geodesic_3.jld2", "model")):
        assert_same(JLD2.load(f"broken/{name}", entry), JLD2.load(f"whole/{name}", entry))
    assert Path("broken/pipeline.png").is_file()


def test_same_seed_prints_what_julia_printed_and_the_manual_shows_both(run, capsys):
    run("same_seed")
    assert capsys.readouterr().out == (EXAMPLES / "same_seed.txt").read_text("utf-8")
    page = (EXAMPLES.parent / "porting.md").read_text("utf-8")
    for suffix in ("jl", "py", "txt"):
        assert (EXAMPLES / f"same_seed.{suffix}").read_text("utf-8") in page


def test_denoising_removes_noise(run):
    script = run("denoising")
    noisy, clean = script["test_in"], script["test"]
    assert AET.AEs.mse_loss(script["ae"], noisy, clean) < np.mean((noisy - clean) ** 2) / 2
    assert Path("results/denoising.png").is_file()


def test_tutorial_learns_in_25_lines(run):
    first, second = run("tutorial")["losses"]
    assert second < first and Path("tutorial.png").is_file()
    assert sum(bool(line) for line in (EXAMPLES / "tutorial.py").read_text("utf-8").splitlines()) <= 25


def test_new_model_learns_with_both_of_its_losses(run):
    metrics = run("new_model")["history"].metrics
    assert metrics["loglikelihood"][-1] > metrics["loglikelihood"][0] and len(metrics["guess"]) == 5
