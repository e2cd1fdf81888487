"""The report as users get it: a value that can write itself to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from vacate.errors import ConfigError
from vacate.report.figures import Figures
from vacate.report.page import render_page


def check_path(path: str | os.PathLike[str]) -> None:
    """Raise unless a report could be written there. A file that exists is left as it is."""
    with _writing(path) as file:
        existed = file.exists()
        # Without O_NONBLOCK, a FIFO that nobody reads would hang the command.
        os.close(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
        if not existed:
            file.resolve().unlink()


class Report(Figures, frozen=True, kw_only=True):
    """What happened to the nodes, and to each workload that lost a pod on them. Worst workloads come first."""

    def as_dict(self) -> dict[str, Any]:
        """What the `.json` file holds."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON or as a page, by the suffix: `.json` or `.html`."""
        with _writing(path) as file:
            if file.suffix.lower() == ".json":
                file.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")
            else:
                file.write_text(render_page(self), encoding="utf-8")


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    problem = f"cannot write the report to {os.fspath(path)!r}"
    if Path(path).suffix.lower() not in (".json", ".html") or os.fspath(path).endswith(os.sep):
        raise ConfigError(f"{problem}: the name must end in .json or .html")
    try:
        yield Path(path)
    except FileNotFoundError:
        raise ConfigError(f"{problem}: its directory does not exist") from None
    except OSError as error:
        raise ConfigError(f"{problem}: {(error.strerror or str(error)).lower()}") from None
