"""Reads the YAML (or JSON) files that users write. A value is used as written, or refused with its line."""

import logging
import re
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import yaml
from msgspec import inspect as types

from vacate.errors import ConfigError

T = TypeVar("T")
MOST_BYTES = 16 * 2**20  # also with aliases expanded, where each value counts for _VALUE_BYTES more
MOST_DEPTH = 100
_VALUE_BYTES = 32
_YAML = "tag:yaml.org,2002:"
# In a Kubernetes manifest, whose schema we do not have, what stands under these keys is always text.
_TEXT_KEYS = ("command", "args", "image", "name", "key", "value", "values", "labels", "annotations", "nodeSelector")
_TEXT, _ANY = types.StrType(), types.AnyType()
log = logging.getLogger("vacate.warnings")


def read_bytes(path: str | Path, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot read {what} {path}: {cause}. Check the path and its permissions") from None
    if len(content) > MOST_BYTES:
        raise ConfigError(f"{what} {path} is larger than {MOST_BYTES >> 20} MiB: check that it is the right file")
    return content


def read_text(path: str | Path, what: str) -> str:
    try:
        return read_bytes(path, what).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{what} {path} is not UTF-8 text: save it as UTF-8") from None


def read_yaml(path: str | Path, shape: type[T], what: str, *, first_document: bool = False) -> T:
    """Read a file's one document as `shape`. Errors give a line and a key, never the text: it may be secret."""
    content, name = read_bytes(path, what), f"{what} {path}"
    try:
        _check_limits(content, name)
        documents = [node for node in yaml.compose_all(content, yaml.CSafeLoader) if node.tag != f"{_YAML}null"]
        if len(documents) > 1 and not first_document:
            raise ConfigError(f"{name} holds {len(documents)} YAML documents: keep one to a file")
        if not documents:
            return msgspec.convert({}, shape)
        reader = _Reader(name)
        return cast(T, reader.convert(reader.read(documents[0], types.type_info(shape), ""), shape, documents[0], ""))
    except yaml.reader.ReaderError:
        raise ConfigError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML lets the built-in ones escape when a value does not fit its tag.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(f"{name} is not valid YAML{where}: check indentation and quotes") from None


def line_of_key(path: str | Path, key: str) -> int:
    """Of a top-level key, in a file that `read_yaml` has read."""
    documents = yaml.compose_all(read_bytes(path, "the file"), yaml.CSafeLoader)
    keys = (item for node in documents if isinstance(node, yaml.MappingNode) for item, _ in node.value)
    return max((int(item.start_mark.line) + 1 for item in keys if item.value == key), default=1)


def _check_limits(content: bytes, name: str) -> None:
    """Before anything is built: a few hundred bytes of nested aliases can stand for gigabytes."""
    size, deepest = 0, [0]
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the size at its start
    anchors: dict[str | None, tuple[int, int]] = {}  # size and depth
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            deepest.append(len(opened))
            anchors[event.anchor] = (0, MOST_DEPTH + 1)  # until it is closed, an alias would hold itself
            size += _VALUE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), depth = opened.pop(), deepest.pop()
            anchors[anchor], deepest[-1] = (size - start, depth - len(opened)), max(deepest[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (len(event.value) + _VALUE_BYTES, 0)
            size += len(event.value) + _VALUE_BYTES
        elif isinstance(event, yaml.AliasEvent):
            more, depth = anchors.get(event.anchor, (0, 0))
            size, deepest[-1] = size + more, max(deepest[-1], len(opened) + depth)
        if size > MOST_BYTES or deepest[-1] > MOST_DEPTH:
            excess = f"expands to more than {MOST_BYTES >> 20} MiB" if size > MOST_BYTES else "is nested too deeply"
            line = event.start_mark.line + 1 if event.start_mark else 0
            raise ConfigError(f"{name} {excess} at line {line}: check its aliases and brackets")


class _Reader:
    """Builds values by the type that is wanted, so that `1.10` and `off` stay text where text is wanted."""

    def __init__(self, name: str) -> None:
        self._name, self._loader = name, yaml.SafeLoader("")
        self._checked: set[yaml.Node] = set()

    def read(self, node: yaml.Node, wanted: types.Type, path: str) -> Any:
        while isinstance(wanted, types.Metadata | types.UnionType):
            wanted = wanted.type if isinstance(wanted, types.Metadata) else wanted.types[0]
        if isinstance(node, yaml.MappingNode):
            is_placeholder = node.flow_style and len(node.value) == 1 and _is_null(node.value[0][1])
            if is_placeholder and isinstance(wanted, types.StrType) and path.endswith("]"):
                raise self._error(node, path, "YAML reads braces as a mapping. Put this word in quotes")
            return self._mapping(node, wanted, path)
        if isinstance(node, yaml.SequenceNode):
            inner = getattr(wanted, "item_type", wanted)
            items = [(f"{path}[{n}]", item) for n, item in enumerate(node.value) if not _is_null(item) or item.value]
            return [self.read(item, inner, where) for where, item in items]
        kind = node.tag.removeprefix(_YAML)
        if kind == "null" and node.value != "~":  # such as Helm makes of a `~`
            raise self._error(node, path, "null cannot stand in a list. Quote it, or remove it")
        # To PyYAML, `22:30` is 1350. Kubernetes' tools read it as text, and dates too.
        is_text = kind in ("str", "null", "timestamp", "value") or ":" in node.value
        as_text = isinstance(wanted, types.StrType | types.LiteralType) or (kind == "float" and wanted == _ANY)
        if kind in ("str", "null", "timestamp", "value", "int", "float", "bool") and (is_text or as_text):
            return node.value
        return self._loader.construct_object(node)  # type: ignore[no-untyped-call, unused-ignore]

    def _mapping(self, node: yaml.MappingNode, wanted: types.Type, path: str) -> Any:
        self._warn_of_duplicates(node, path)
        self._loader.flatten_mapping(node)
        fields = {field.encode_name: field.type for field in getattr(wanted, "fields", ())}
        values: dict[str, Any] = {}
        for key_node, value in node.value:
            if not isinstance(key := key_node.value, str):
                raise self._error(key_node, path, "a key must be text. Quote what is in braces")
            inner = getattr(wanted, "value_type", wanted)
            of_text = isinstance(inner, types.StrType)
            if isinstance(wanted, types.StructType):
                inner = fields.get(key)
            elif inner == _ANY and key in _TEXT_KEYS:
                inner = _TEXT
            if inner is None:
                values[key] = None  # unknown, for the type to ignore or to refuse
            elif not _is_null(value):
                values[key] = self.read(value, inner, f"{path}.{key}")
            elif of_text:
                values[key] = ""  # a label such as `node-role.kubernetes.io/worker:`
        return self.convert(values, wanted.cls, node, path) if isinstance(wanted, types.StructType) else values

    def convert(self, value: Any, shape: Any, node: yaml.Node, path: str) -> Any:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            named = re.search(r"`\$\.([-\w]+)|unknown field `(.*?)`", str(error))
            keys = (
                [key for key, _ in node.value if key.value in named.groups()]
                if named and isinstance(node, yaml.MappingNode)
                else []
            )
            problem, _, inner = str(error).partition(" - at `$")
            raise self._error(keys[-1] if keys else node, path + inner.rstrip("`"), problem) from None

    def _warn_of_duplicates(self, node: yaml.MappingNode, path: str) -> None:
        lines: dict[str, int] = {}
        for key, _ in () if node in self._checked else node.value:
            if isinstance(key.value, str) and key.value in lines and key.value != "<<":
                where = f"{path}.{key.value}".lstrip(".")
                line = key.start_mark.line + 1
                log.warning("%s: %s at line %d replaces the one at line %d", self._name, where, line, lines[key.value])
            lines[str(key.value)] = key.start_mark.line + 1
        self._checked.add(node)  # merging adds keys to it, and an alias leads here again

    def _error(self, node: yaml.Node, path: str, problem: str) -> ConfigError:
        where = f"{path.lstrip('.')}: " if path else ""
        return ConfigError(f"{self._name} is not valid at line {node.start_mark.line + 1}: {where}{problem}")


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == f"{_YAML}null")
