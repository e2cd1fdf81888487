"""The report as users get it: a value that can write itself to a file."""

import html
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from vacate.errors import ConfigError
from vacate.report.figures import Figures
from vacate.report.forecast_page import render_forecast
from vacate.report.page import DATA_START, render_page


def check_path(path: str | os.PathLike[str]) -> None:
    """Raise unless a report could be written there. A file that exists is left as it is."""
    with writing(path) as file:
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
        with writing(path) as file:
            file.write_bytes(encode(self, file))


def encode(report: Figures, file: Path) -> bytes:
    if file.suffix.lower() == ".json":
        return msgspec.json.format(msgspec.json.encode(report)) + b"\n"
    return (render_forecast(report, report.forecast) if report.forecast else render_page(report)).encode()


def decode(content: bytes) -> Report | None:
    """From either form. None if it is damaged, or no report."""
    try:
        text = content.decode()
        data = re.search(f"{DATA_START}([^<]*)<", text)
        return msgspec.convert(json.loads(html.unescape(data[1]) if data else text), Report)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    problem = f"cannot write the report to {os.fspath(path)!r}"
    if Path(path).suffix.lower() not in (".json", ".html") or os.fspath(path).endswith(os.sep):
        raise ConfigError(f"{problem}: the name must end in .json or .html")
    try:
        yield Path(path)
    except FileNotFoundError:
        raise ConfigError(f"{problem}: its directory does not exist") from None
    except OSError as error:
        raise ConfigError(f"{problem}: {(error.strerror or str(error)).lower()}") from None
