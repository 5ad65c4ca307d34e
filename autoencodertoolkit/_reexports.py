"""Julia's model modules also answer to the encoders and decoders that they import: `VAEs.BernoulliDecoder`."""

from collections.abc import Callable

from . import decoders, encoders


def networks_in(module: str) -> Callable[[str], type]:
    """The `__getattr__` that finds them in `module`."""

    def find(name: str) -> type:
        for source, suffix in ((encoders, "Encoder"), (decoders, "Decoder")):
            if name.endswith(suffix) and hasattr(source, name):
                return getattr(source, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
