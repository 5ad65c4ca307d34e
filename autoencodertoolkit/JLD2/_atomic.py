"""Replace a file in one step, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when it is complete, so that a crash or a full disk leaves the old one."""
    target = Path(path).resolve()  # A symbolic link stays one.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could keep the new name and lose the data.
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # Not the draft's name.
    finally:
        with suppress(OSError):
            draft.unlink()


def replace(path: str | os.PathLike[str], contents: bytes | memoryview) -> None:
    """Puts `contents` at `path` in that way."""
    with replacing(path) as file:
        file.write(contents)
