"""Reads the YAML (or JSON) files that users write, however their editor saved them."""

import codecs
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from vacate.errors import ConfigError

T = TypeVar("T")
_YAML = "tag:yaml.org,2002:"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads `2025-01-31`, `22:30` and `=` as text, as Kubernetes' tools do. To PyYAML, `22:30` is 1350."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        name = tag.removeprefix(_YAML)
        is_text = name in ("timestamp", "value") or (name in ("int", "float") and ":" in value)
        return f"{_YAML}str" if is_text else tag


def read_bytes(path: str | Path, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot read {what} {path}: {cause}. Check the path and its permissions") from None


def read_text(path: str | Path, what: str) -> str:
    raw = read_bytes(path, what)
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with suppress(UnicodeDecodeError):
        text = raw.decode("utf-16" if wide else "utf-8-sig")
        if "\0" not in text:  # else it is binary, or UTF-16 without its mark
            return text
    raise ConfigError(f"{what} {path} is not UTF-8 text: save it as UTF-8")


def read_yaml(path: str | Path, shape: type[T], what: str) -> T:
    """Read a file's one document as `shape`. Errors give a line or a key, never the text: it may be secret."""
    try:
        documents = [item for item in yaml.load_all(read_text(path, what), _Loader) if item is not None]
        if len(documents) > 1:
            raise ConfigError(f"{what} {path} holds {len(documents)} YAML documents: keep one to a file")
        return msgspec.convert(_without_nulls(documents[0]) if documents else {}, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{what} {path} is not valid: {error}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets the built-in ones escape when a value does not fit its tag.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(f"{what} {path} is not valid YAML{where}: check indentation and quotes") from None


def _without_nulls(value: Any) -> Any:
    """A key with nothing after it means the same as no key."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
