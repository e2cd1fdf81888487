"""The CustomResourceDefinitions, generated from the Python types.

`python -m vacate.api.crds > deploy/vacate/crds/vacate.yaml` brings the chart's copy up to date.
"""

from collections.abc import Iterable
from typing import Any

import yaml

from vacate.api.common import GROUP, VERSION
from vacate.api.maintenance import MAINTENANCES, Work
from vacate.api.pool import POOLS
from vacate.api.rule import RULES
from vacate.api.schema import Schema, schema_of, summary
from vacate.kube.kinds import Kind

Manifest = dict[str, Any]


def definitions() -> list[Manifest]:
    return [_maintenances(), _pools(), _rules()]


def as_yaml(manifests: Iterable[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=120)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _maintenances() -> Manifest:
    spec = _part(MAINTENANCES, "spec")
    spec["properties"]["nodeName"]["x-kubernetes-validations"] = [
        {"rule": "self == oldSelf", "message": "nodeName is immutable: create another Maintenance"}
    ]
    columns = [
        _column("Node", ".spec.nodeName"),
        _column("Phase", ".status.phase"),
        _column("Requestor", ".spec.requestor"),
        _AGE,
        _column("Priority", ".spec.priority", "integer", wide=True),
        _column("Reason", ".spec.reason", wide=True),
        _column("Failure", ".status.failure", wide=True),
        _column("Waiting For", ".status.waitingFor"),
    ]
    return _definition(MAINTENANCES, "maint", spec, columns)


def _pools() -> Manifest:
    columns = [
        *(_column(name, f".status.{name.lower()}", "integer") for name in _POOL_COUNTS),
        _column("Paused", ".spec.paused", "boolean"),
        _column("Valid", '.status.conditions[?(@.type=="Valid")].status'),
        _AGE,
    ]
    return _definition(POOLS, "mpool", _part(POOLS, "spec"), columns)


def _rules() -> Manifest:
    spec = _part(RULES, "spec")
    # What a template leaves out stays out, and gets its default in the Maintenance that is made from it.
    spec["properties"]["template"] = schema_of(Work, defaults=False)
    trigger = spec["properties"]["trigger"]
    kinds = list(trigger["properties"])
    trigger["x-kubernetes-validations"] = [
        {
            "rule": " + ".join(f"(has(self.{kind}) ? 1 : 0)" for kind in kinds) + " == 1",
            "message": f"set exactly one of {', '.join(kinds)}",
        }
    ]
    columns = [
        _column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        _column("Active", ".status.active", "integer"),
        _column("Dry Run", ".spec.dryRun", "boolean"),
        _AGE,
        *(_column(name, f".status.rollout.{name.lower()}", "integer") for name in ("Done", "Total", "Failed")),
        _column("Nodes", ".status.nodes", wide=True),
        _column("Last Action", ".status.lastAction"),
    ]
    return _definition(RULES, "mrule", spec, columns)


def _part(kind: Kind[Any], name: str) -> Schema:
    """A status's fields have no defaults, which would read as if the controller had seen the object."""
    return schema_of(kind.shape.__annotations__[name], defaults=name == "spec")


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> dict[str, object]:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_POOL_COUNTS = ("Nodes", "Limit", "Held", "Unavailable", "Queued")


def _definition(kind: Kind[Any], short_name: str, spec: Schema, columns: list[dict[str, object]]) -> Manifest:
    name = kind.shape.__name__
    schema = {
        "description": summary(kind.shape),
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            # kstatus takes an object with no status for done. With this default, one that is new is in progress.
            "status": _part(kind, "status") | {"default": {"observedGeneration": -1}},
        },
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    names = {
        "kind": name,
        "plural": kind.plural,
        "singular": name.lower(),
        "shortNames": [short_name],
        "categories": ["vacate"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]},
    }


if __name__ == "__main__":
    print("# Generated from the Python types by `python -m vacate.api.crds`. Do not edit.")
    print(as_yaml(definitions()), end="")
