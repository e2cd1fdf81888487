"""Describes what the manual and `--help` show of the installed Vacate, as lines of text with one fact on each.

A fact is worded so that an addition makes new lines and leaves the old ones as they are. To record a release, run
`python -m tests.released.describe PART` with that release installed, and append the new lines to `surface/PART.txt`.
"""

import inspect
import json
import re
import sys
from importlib.metadata import distribution
from pathlib import Path

import click
import msgspec
import yaml

import vacate
from vacate.cli import root

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "vacate"
# The generated references name every flag and field, and say nothing of the library's classes.
PAGES = [page for page in (ROOT / "docs").rglob("*.md") if page.name not in ("cli.md", "resources.md")]
MANUAL_WORDS = {word for page in PAGES for word in re.findall(r"\w+", page.read_text())}


def default_name(value):
    if isinstance(value, msgspec.Struct) and value == type(value)():
        return f"{type(value).__name__}()"
    return repr(value)


def parameters(name, function):
    required = []
    for index, parameter in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        where = f"{name}({parameter.name})"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{where} can be given by name"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{where} is at position {index}"
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            yield f"{where} defaults to {default_name(parameter.default)}"
    yield f"{name} requires {required}"


def function_facts(name, function):
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'not async'}"
    yield from parameters(name, function)


def is_documented(word):
    return word in MANUAL_WORDS or re.sub("_(.)", lambda found: found[1].upper(), word) in MANUAL_WORDS


def class_facts(name, cls):
    """Users make only the options. Of the other classes they read fields, and catch errors."""
    if issubclass(cls, Exception):
        yield from (f"{name} is a kind of {base.__name__}" for base in cls.__mro__[1:-2])
    elif name.endswith("Options"):
        yield from parameters(name, cls)
    elif issubclass(cls, msgspec.Struct):
        yield from (f"{name} has the field {field}" for field in cls.__struct_fields__ if is_documented(field))
    for member, value in inspect.getmembers(cls, lambda value: inspect.isfunction(value) or type(value) is property):
        if member.startswith("_") or not is_documented(member):
            continue
        if isinstance(value, property):
            yield f"{name} has the field {member}"
        else:
            yield from function_facts(f"{name}.{member}", value)


def library():
    for name in vacate.__all__:
        yield f"{name} is exported"
        value = getattr(vacate, name)
        yield from (class_facts if inspect.isclass(value) else function_facts)(name, value)


def parameter_facts(where, parameter):
    info = parameter.to_info_dict()
    count = "any number of values" if parameter.multiple or parameter.nargs < 0 else "one value"
    yield f"{where} takes {count}, type {info['type']['name']}, default {info['default']!r}"
    yield from (f"{where} can be {choice}" for choice in info["type"].get("choices", ()))
    if parameter.envvar:
        yield f"{where} is also read from {parameter.envvar}"
    if info["type"]["name"] == "duration":
        for text in ("1m30s", "90"):
            try:
                yield f"{where} reads {text} as {parameter.type.convert(text, None, None):g} seconds"
            except click.BadParameter:
                continue


def command_facts(path, command):
    context, required = click.Context(command), []
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in (parameter for parameter in command.params if not getattr(parameter, "hidden", False)):
        if parameter in arguments:
            name = f"argument {arguments.index(parameter) + 1}"
        else:
            name = max(parameter.opts, key=len)
            spellings = parameter.opts + parameter.secondary_opts
            yield from (f"{path} {name} is also {other}" for other in spellings if other != name)
            if bare := getattr(parameter, "bare", None):
                yield f"{path} {name} alone means {bare}"
        yield from parameter_facts(f"{path} {name}", parameter)
        if parameter.required:
            required.append(name)
    yield f"{path} requires {sorted(required)}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from command_facts(f"{path} {name}", command.get_command(context, name))


def commands():
    yield from (f"{script.name} is installed" for script in distribution("vacate").entry_points)
    yield from command_facts("vacate", root)


def schema_facts(path, schema):
    """A field's limits are one fact: a new limit could refuse an object that was valid."""
    apart = ("description", "properties", "items", "additionalProperties", "enum", "x-kubernetes-validations")
    limits = {key: value for key, value in schema.items() if key not in apart}
    if "enum" in schema:
        limits["enum"] = True
    yield f"{path} {json.dumps(limits, sort_keys=True)}"
    yield from (f"{path} can be {value}" for value in schema.get("enum", ()))
    for name, inner in schema.get("properties", {}).items():
        yield from schema_facts(f"{path}.{name}", inner)
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if key in schema:
            yield from schema_facts(path + suffix, schema[key])


def crds():
    for file in sorted((CHART / "crds").iterdir()):
        for definition in yaml.safe_load_all(file.read_text()):
            spec, names = definition["spec"], definition["spec"]["names"]
            kind = names["kind"]
            yield f"{kind} is {names['plural']}.{spec['group']}, singular {names['singular']}, scope {spec['scope']}"
            yield from (f"{kind} has the short name {name}" for name in names["shortNames"])
            yield from (f"{kind} is in the category {name}" for name in names["categories"])
            for version in spec["versions"]:
                if version["name"] == "v1alpha1" and version["served"]:
                    yield from (f"{kind} has the subresource {name}" for name in version["subresources"])
                    yield from schema_facts(kind, version["schema"]["openAPIV3Schema"])


def value_facts(path, value):
    if isinstance(value, dict):
        yield f"{path} is a map"
        for key, inner in value.items():
            yield from value_facts(f"{path}.{key}", inner)
    else:
        yield f"{path} defaults to {json.dumps(value, sort_keys=True)}"


def chart():
    yield f"the chart is named {yaml.safe_load((CHART / 'Chart.yaml').read_text())['name']}"
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    yield from value_facts(".Values", values)


PARTS = {part.__name__: part for part in (library, commands, crds, chart)}

if __name__ == "__main__":
    print(*PARTS[sys.argv[1]](), sep="\n")
