"""Vacate takes Kubernetes nodes out of service and brings them back.

The names exported here are the whole public library. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vacate.admin.nodes import Holder as Holder
    from vacate.drain.events import DrainResult as DrainResult
    from vacate.drain.events import Event as Event
    from vacate.drain.options import DrainOptions as DrainOptions
    from vacate.errors import ApiError as ApiError
    from vacate.errors import ConfigError as ConfigError
    from vacate.errors import DrainError as DrainError
    from vacate.errors import DrainRefusedError as DrainRefusedError
    from vacate.errors import DrainTimeoutError as DrainTimeoutError
    from vacate.errors import ForbiddenError as ForbiddenError
    from vacate.errors import NotFoundError as NotFoundError
    from vacate.errors import UnreachableError as UnreachableError
    from vacate.errors import VacateError as VacateError
    from vacate.kube.kubeconfig import ConnectOptions as ConnectOptions
    from vacate.library import Cluster as Cluster
    from vacate.library import connect as connect
    from vacate.planning.report import Finding as Finding
    from vacate.planning.report import NodePlan as NodePlan
    from vacate.planning.report import Plan as Plan
    from vacate.planning.report import PodPlan as PodPlan
    from vacate.report.file import Report as Report
    from vacate.roll.events import RollError as RollError
    from vacate.roll.events import RollEvent as RollEvent
    from vacate.roll.events import RollStoppedError as RollStoppedError
else:
    # Imported on first use, so that the command line starts with only what it needs.
    _HOMES = {
        "admin.nodes": "Holder",
        "drain.events": "DrainResult Event",
        "drain.options": "DrainOptions",
        "errors": "ApiError ConfigError DrainError DrainRefusedError DrainTimeoutError ForbiddenError "
        "NotFoundError UnreachableError VacateError",
        "kube.kubeconfig": "ConnectOptions",
        "library": "Cluster connect",
        "planning.report": "Finding NodePlan Plan PodPlan",
        "report.file": "Report",
        "roll.events": "RollError RollEvent RollStoppedError",
    }
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'vacate' has no attribute {name!r}")
        return getattr(import_module(f"vacate.{_HOME_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
