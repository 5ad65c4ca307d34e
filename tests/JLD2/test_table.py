"""A file can hold every public class."""

import inspect
from types import ModuleType

import autoencodertoolkit as AET
from autoencodertoolkit import Flux
from autoencodertoolkit.JLD2 import _table


def public_classes(module):
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        if isinstance(value, ModuleType) and value.__name__.startswith(f"{module.__name__}."):
            yield from public_classes(value)
        elif inspect.isclass(value):
            yield value


def test_every_public_concrete_module_is_in_the_table():
    modules = {cls for cls in public_classes(AET) if issubclass(cls, AET.Module)}
    concrete = {cls for cls in modules if not cls.__name__.startswith("Abstract")}
    states = {type(Flux.setup(Flux.Adam(), Flux.Dense(1, 1)))}  # which are stored as Julia's trees
    assert {AET.AEs.AE, AET.RHVAEs.MetricChain, Flux.Dense, Flux.Adam} < concrete
    assert concrete - states - {AET.Module} - set(_table.CLASSES.values()) == set()


def test_a_class_has_one_name():
    assert len(set(_table.CLASSES.values())) == len(_table.CLASSES)
