"""Labels as one-hot columns, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...typing import Data


def onehotbatch(data: Data, labels: Sequence[Any], default: Any = None) -> np.ndarray:
    """Ones and zeros of shape `(len(labels), *data.shape)`. A value outside `labels` becomes `default`."""
    values, known = (np.asarray(list(v) if isinstance(v, str) else v) for v in (data, labels))
    hot = known.reshape(-1, *(1,) * values.ndim) == values
    if (unknown := ~hot.any(0)).any():
        if default is None or default not in known:
            raise ValueError(f"data must hold only the labels {known.tolist()}, got {values[unknown].tolist()[0]!r}")
        hot[known.tolist().index(default), unknown] = True
    return hot.astype(np.float32)


def onehot(value: Any, labels: Sequence[Any], default: Any = None) -> np.ndarray:
    """`onehotbatch` for one value."""
    return onehotbatch([value], labels, default)[:, 0]


def onecold(y: Data, labels: Sequence[Any] | None = None) -> Any:
    """The label of the largest entry along the first axis, or without `labels` its 0-based index."""
    y = np.asarray(y)
    if labels is None:
        return y.argmax(0)
    if len(labels) != len(y):
        raise ValueError(f"labels must have one entry for each of the {len(y)} rows of y, got {len(labels)}")
    return np.asarray(list(labels))[y.argmax(0)]
