"""Saving a run after each epoch, and resuming it if it is the same run."""

import dataclasses
import json
import os
import sys
from typing import Any

import jax
import numpy as np

from .. import JLD2
from .._core import noise
from .._core.inputs.arrays import storable
from .._core.inputs.names import record
from .._core.mutation.graph import Graph, arrays_of, dotted, set_arrays, weights_of
from ..Flux.outline import find, outline
from . import settings
from .history import History
from .run import Run
from .settings import Settings

_ENTRY = "fit_checkpoint"
_WEIGHTS, _CONSTANTS = "the initial weights", "the checksum of the model's constant arrays, such as centroids,"
Path = str | os.PathLike[str]


@dataclasses.dataclass
class Checkpoint:
    """The file of a run.

    A callback may change a rate or a field. So a setting counts as the same if it is as it was at the start, as
    in a script that runs again, or as it was at the end, as in a model that has stayed in memory.

    Attributes:
        has_callback: Whether the run has one.
        allow_changes: Whether other settings are taken on, and not refused.
        start: The settings with which the run began.
    """

    run: Run
    path: Path | None
    has_callback: bool
    allow_changes: bool
    start: Settings = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.start = {} if self.path is None else self._fixed_settings() | self._current_settings()

    def save(self, path: Path) -> None:
        """Writes the file, atomically."""
        run, arrays = self.run, arrays_of(self.run.model)
        on_host = {id(array): storable(array) for array in (*arrays, *run.best)}  # the file shares what these do
        described = {"start": self.start, "end": self._current_settings(), "loss": run.last_loss}
        state = {
            "architecture": "\n".join(self._architecture()),
            "arrays": tuple(on_host[id(array)] for array in arrays),
            "best": tuple(on_host[id(array)] for array in run.best),
            "optimiser": run.opt.snapshot(),
            "stream": noise.position(),
            "loader": run.training.position(),
            "settings": json.dumps(described | {"schedule": run.schedule, "metrics": run.history.metrics}),
            "compared_from": run.history.compared_from,
        }
        losses = {name: np.array(getattr(run.history, name), np.float64) for name in ("train_loss", "val_loss")}
        JLD2.save(path, {_ENTRY: state, **losses})

    def resume(self, path: Path, *, announce: bool) -> None:
        """Goes on from a copy of the file, or refuses it and changes nothing."""
        saved, run = self._read(path), self.run
        state, done = saved[_ENTRY], len(saved["train_loss"])
        if done > run.epochs:
            raise ValueError(f"epochs must be at least the {done} of checkpoint {self.path}, got {run.epochs}")
        if done and bool(len(saved["val_loss"])) != (run.validation is not None):
            raise ValueError(f"validation must be given to all runs of checkpoint {self.path} or to none, got both")
        changes = self._changes(state, done)
        if changes and not self.allow_changes:
            raise ValueError(
                f"checkpoint {self.path} is of another run: {_listed(changes)}. Give each run a path of its own, "
                "or pass allow_changes=True to go on from this one with the new settings"
            )
        self._load(saved, changes)
        if announce:
            ending = f", with changes: {_listed(changes)}" if changes else ""
            print(f"Resuming from checkpoint {self.path} after epoch {done} of {run.epochs}{ending}", file=sys.stderr)

    def adopt(self, path: Path) -> None:
        """Takes the state of another host at the start of a run."""
        self._load(self._read(path), {})

    def _read(self, path: Path) -> dict[str, Any]:
        saved = JLD2.load(path)
        if _ENTRY not in saved:
            raise ValueError(
                f"checkpoint must be a new path or a file that fit wrote, got {self.path} with {list(saved)}"
            )
        state, ours = saved[_ENTRY], self._architecture()
        if "settings" not in state:
            self._complete(state)
        if differences := sorted(set(state["architecture"].splitlines()) ^ set(ours)):
            raise ValueError(f"checkpoint {self.path} is of a different model or rule, in {differences[:4]}")
        state["settings"] = json.loads(state["settings"])
        return saved

    def _complete(self, state: dict[str, Any]) -> None:
        """Adds what a checkpoint of release 0.1.0 lacks: the settings, and an RHVAE's `given_for`."""
        state.update(settings='{"start": {}, "end": {}, "loss": {}, "schedule": {}}', loader=None, compared_from=1)
        graph = Graph.of(self.run.model)
        for index, (slot, array) in enumerate(zip(graph.slots, graph.share(), strict=True)):
            if slot.path[-1] == "given_for":
                state["architecture"] += f"\n{dotted(slot.path)} {array.shape}"
                for name in ("arrays", "best"):
                    state[name] = state[name] and (*state[name][:index], array, *state[name][index:])

    def _changes(self, state: dict[str, Any], done: int) -> dict[str, str]:
        """How this call differs from the one that wrote the file."""
        run, known = self.run, state["settings"]
        start, end = known["start"], known["start"] | known["end"]
        given, saved = run.opt.snapshot(), state["optimiser"]
        if not start:
            same = self.has_callback or all(map(np.array_equal, given[1:], saved[1:]))
            return {} if same else {"opt": "opt has other hyperparameters, or other parts frozen"}
        changes = settings.differences(start, self.start)
        # Centroids that a script drew without a seed are, like its weights, only where the run began.
        if changes.pop(_WEIGHTS, None):
            changes.pop(_CONSTANTS, None)
        since_end = settings.differences(end, self.start)
        changes = {name: text for name, text in changes.items() if name in since_end}
        if done and given.moments and all(map(np.array_equal, given.moments, saved.moments)):
            changes |= {name: text for name, text in since_end.items() if name.startswith("opt")}
        scheduled = None
        for epoch in range(1, done + 1):
            if scheduled := known["schedule"].get(str(epoch), scheduled):
                found = settings.differences(scheduled, settings.of_keywords(run.keywords(epoch)))
                changes = {name: f"{text} in epoch {epoch}" for name, text in found.items()} | changes
        return changes

    def _load(self, saved: dict[str, Any], changes: dict[str, str]) -> None:
        run, state = self.run, saved[_ENTRY]
        optimiser, arrays, known = state["optimiser"], list(state["arrays"]), state["settings"]
        if any(name.startswith("opt") for name in changes):
            optimiser = record(**run.opt.snapshot()._asdict() | {"moments": optimiser.moments})
        if _CONSTANTS in changes:
            arrays = [self._constants().get(index, array) for index, array in enumerate(arrays)]
        run.opt.restore(optimiser)
        set_arrays(run.model, arrays)
        run.training.resume(state["loader"])
        noise.resume(state["stream"])
        losses = saved["train_loss"].tolist(), saved["val_loss"].tolist()
        run.history = History(*losses, state["compared_from"], known.get("metrics", {}), run.history.monitor)
        if changes:
            run.history.compared_from = run.done + 1
            return
        run.best, run.last_loss, self.start = list(state["best"]), known["loss"], known["start"] or self.start
        run.schedule = {int(epoch): scheduled for epoch, scheduled in known["schedule"].items()}

    def _fixed_settings(self) -> Settings:
        run = self.run
        weights = weights_of(run.model)
        digests = {_WEIGHTS: settings.digest(weights), _CONSTANTS: settings.digest(self._constants().values())}
        digests["monitor"] = repr(run.history.monitor)
        return digests | run.training.settings() | (run.validation.settings() if run.validation else {})

    def _current_settings(self) -> Settings:
        return self.run.loss_settings() | settings.of_optimiser(self.run.opt)

    def _constants(self) -> dict[int, jax.Array]:
        """The arrays that are no part of `Flux.state`, by their position."""
        graph = Graph.of(self.run.model)
        positions = graph.build(map(np.int64, range(len(graph.slots))))
        in_state = {int(index) for _, index in find(outline(positions, lambda leaf: leaf), np.int64)}
        return {index: array for index, array in enumerate(graph.share()) if index not in in_state}

    def _architecture(self) -> list[str]:
        """What the arrays mean: the kind of model and of rule, and each array's shape and each function's name."""
        model, graph = self.run.model, Graph.of(self.run.model)
        names = outline(model, lambda leaf: getattr(leaf, "__name__", None) if callable(leaf) else None)
        lines = [type(model).__name__, *self.run.opt.rule_names()]
        lines += [f"{dotted(slot.path)} {array.shape}" for slot, array in zip(graph.slots, graph.arrays(), strict=True)]
        return lines + [f"{dotted(path)} {name}" for path, name in find(names, str)]


def _listed(changes: dict[str, str]) -> str:
    return "; ".join(list(changes.values())[:3]) + (f"; and {len(changes) - 3} more" if len(changes) > 3 else "")
