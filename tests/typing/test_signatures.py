"""What `help`, an editor and a type checker see."""

import inspect
from pathlib import Path

import pytest
from mypy import api

import autoencodertoolkit as AET
from autoencodertoolkit import Flux

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_mypy_passes_a_right_script_and_finds_each_planted_mistake(monkeypatch):
    script = Path(__file__).with_name("script.txt").read_text("utf-8")
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    options = "--config-file=", "--follow-imports=silent", "--ignore-missing-imports"
    report = "".join(api.run([*options, f"--cache-dir={ROOT}/.mypy_cache/script", "-c", script])[:2])
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert flagged == {n for n, line in enumerate(script.splitlines(), 1) if line.endswith("# mistake")}, report


def public_callables():
    modules = AET, Flux, AET.AEs, AET.VAEs, AET.MMDVAEs, AET.InfoMaxVAEs, AET.HVAEs, AET.RHVAEs, AET.diffgeo
    modules += AET.diffgeo.NeuralGeodesics, AET.utils, AET.evaluation, AET.plots, AET.priors, AET.models
    return {name: value for m in modules for name in m.__all__ if callable(value := getattr(m, name))}


def test_every_public_callable_names_and_types_its_parameters():
    for name, value in public_callables().items():
        parameters = list(inspect.signature(value).parameters.values())
        assert all(p.annotation is not p.empty for p in parameters), name
        assert not parameters or parameters[0].name not in ("args", "kwargs"), name


def test_help_shows_every_call_form():
    assert "K" in inspect.signature(AET.HVAEs.loss).parameters
    assert all(form in Flux.Dense.__init__.__doc__ for form in ("(n_in, n_out", "(sizes", "(weight, bias"))
    assert Flux.Dense(n_in=2, n_out=3, σ=Flux.relu).sigma is Flux.Dense(weight=[[1.0]], sigma=Flux.relu).sigma
