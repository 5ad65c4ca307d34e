"""How far a run has come, and its checkpoint."""

import dataclasses
import os
from typing import Any

import numpy as np

from .. import JLD2
from .._core import noise
from .._core.graph import Graph, assign, dotted
from .._core.module import replacement
from ..Flux.optimiser_state import OptimiserState
from ..Flux.outline import find, outline

_ENTRY = "fit_checkpoint"


@dataclasses.dataclass
class History:
    """The mean loss of each epoch. `val_loss` stays empty without validation data."""

    train_loss: list[float] = dataclasses.field(default_factory=list)
    val_loss: list[float] = dataclasses.field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The epoch, counted from 1, with the lowest validation loss, or without any the lowest training loss."""
        return int(np.argmin(np.nan_to_num([np.inf, *(self.val_loss or self.train_loss)], nan=np.inf)))


@dataclasses.dataclass
class Run:
    """Everything that the rest of a run depends on, but for the random stream.

    Attributes:
        best: The model's arrays after its best epoch, if the run may stop early.
    """

    model: Any
    opt: OptimiserState
    history: History = dataclasses.field(default_factory=History)
    best: list[Any] = dataclasses.field(default_factory=list)

    def set_arrays(self, values: list[Any]) -> None:
        """Replaces every array of the model."""
        graph = Graph.of(self.model)
        triples = zip(graph.slots, graph.arrays(), values, strict=True)
        assign(graph.slots, [replacement(old, new, dotted(slot.path)) for slot, old, new in triples])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, atomically."""
        state = {
            "architecture": self._architecture(),
            "arrays": _on_host(Graph.of(self.model).share()),
            "best": _on_host(self.best),
            "optimiser": self.opt.snapshot(),
            "stream": noise.position(),
        }
        losses = {name: np.array(values, np.float64) for name, values in vars(self.history).items()}
        JLD2.save(path, {_ENTRY: state, **losses})

    def load(self, path: str | os.PathLike[str], name: str) -> None:
        """Resumes from a checkpoint that errors call `name`. One of another model changes nothing."""
        saved = JLD2.load(path)
        if _ENTRY not in saved:
            raise ValueError(f"checkpoint must be a new path or a file that fit wrote, got {name} with {list(saved)}")
        state, ours = saved[_ENTRY], self._architecture()
        if (theirs := state["architecture"]) != ours:
            differences = sorted(set(theirs.splitlines()) ^ set(ours.splitlines()))[:4]
            raise ValueError(f"checkpoint {name} is of a different model or rule: the two differ in {differences}")
        self.opt.restore(state["optimiser"])
        self.set_arrays(list(state["arrays"]))
        self.history = History(saved["train_loss"].tolist(), saved["val_loss"].tolist())
        self.best = list(state["best"])
        noise.resume(state["stream"])

    def _architecture(self) -> str:
        """What the arrays mean: the kind of model and of rule, and each array's shape and each function's name."""
        graph = Graph.of(self.model)
        names = outline(self.model, lambda leaf: getattr(leaf, "__name__", None) if callable(leaf) else None)
        lines = [type(self.model).__name__, *self.opt.rule_names()]
        lines += [f"{dotted(slot.path)} {array.shape}" for slot, array in zip(graph.slots, graph.arrays(), strict=True)]
        return "\n".join(lines + [f"{dotted(path)} {name}" for path, name in find(names, str)])


def _on_host(arrays: list[Any]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.asarray, arrays))
