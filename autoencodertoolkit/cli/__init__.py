"""The command line."""

import atexit
import gc
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax

from . import arrays, images
from .options import parser

_CACHE_BYTES = 2**28


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line: that of the process, or the given `arguments`."""
    options = (commands := parser()).parse_args(arguments)
    if arguments is None:
        _keep_compiled_code()
        atexit.register(gc.freeze)  # a last search for garbage would take half a second
    try:
        data = arrays.read(options.data, options.samples)
        if isinstance(data, arrays.Images):
            images.run(data, options)
            return
        from . import tables  # and with it scikit-learn and pandas, for which images need not wait

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Note: {message}")  # type: ignore[assignment]
            tables.run(data, options)
    except (OSError, ValueError, TypeError, FloatingPointError) as error:
        commands.exit(1, f"error: {error}\n")
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        commands.exit(1, f"error: out of memory, so try less data or a smaller --hidden or --batchsize: {error}\n")
    except KeyboardInterrupt:
        commands.exit(130, "interrupted\n")


def _keep_compiled_code() -> None:
    """Lets the next run skip compiling, unless the user has set up JAX's cache in another way."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "autoencodertoolkit", "compiled")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:  # a home that cannot be written only costs time
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
