"""The folder of results, in which nothing is overwritten."""

from collections.abc import Callable
from pathlib import Path


class Folder:
    """Before its first file is written, earlier files of the same `names` move to the next numbered subfolder."""

    def __init__(self, path: Path, names: list[str]) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self.names, self.written = path, names, list[str]()

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        """Calls `writer` with the path of the file."""
        if not self.written:
            self._set_aside()
        writer(self.path / name)
        self.written.append(name)

    def announce(self) -> None:
        """Says what was written."""
        print(f"Wrote {', '.join(self.written)} to {self.path}")

    def _set_aside(self) -> None:
        if earlier := [self.path / name for name in self.names if (self.path / name).exists()]:
            numbers = [int(path.name) for path in self.path.iterdir() if path.name.isdecimal()]
            (archive := self.path / str(max(numbers, default=0) + 1)).mkdir()
            for path in earlier:
                path.rename(archive / path.name)
            print(f"Moved the earlier {', '.join(path.name for path in earlier)} to {archive}")
