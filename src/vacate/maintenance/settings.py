"""The controller's configuration: the only place where commands, URLs and Job templates are defined."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from vacate.api.common import Duration
from vacate.api.maintenance import RESTART_DAEMON_SET_POD
from vacate.durations import parse_duration
from vacate.errors import ConfigError
from vacate.files import read_yaml
from vacate.kube.selectors import Requirement, Selector, is_dns_name, selector_problem


class _Strict(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """A misspelt key is an error: ignored, it could widen what an action may touch."""


class _NodeSelector(_Strict, frozen=True, kw_only=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class Endpoint(_Strict, frozen=True, kw_only=True):
    url: str
    headers: dict[str, str] = {}
    token_file: str = ""
    ca_file: str = ""


class HttpCall(Endpoint, frozen=True, kw_only=True):
    method: Literal["GET", "POST", "PUT"] = "POST"


class PrometheusQuery(Endpoint, frozen=True, kw_only=True):
    query: str


class Action(_Strict, frozen=True, kw_only=True):
    node_selector: _NodeSelector = _NodeSelector()
    command: tuple[str, ...] = ()
    http: HttpCall | None = None
    job: dict[str, Any] | None = None  # a pod template
    prometheus: PrometheusQuery | None = None
    expect_output: str | None = None
    run_on: Literal["Node", "OtherNode"] = "Node"  # for a Job

    @property
    def nodes(self) -> Selector:
        return Selector(self.node_selector.match_labels, self.node_selector.match_expressions)

    @property
    def goes_by_provider_id(self) -> bool:
        """Whether it finds its machine by nothing that another could take over."""
        text = repr((self.command, self.http and self.http.url, self.job, self.prometheus and self.prometheus.query))
        by_name = any(word in text for word in ("{node}", "{address}", "VACATE_NODE", "VACATE_ADDRESS"))
        by_id = "{provider-id}" in text or "VACATE_PROVIDER_ID" in text
        return by_id and not by_name and (self.job is None or self.run_on == "OtherNode")


NotificationFormat = Literal["Slack", "GoogleChat", "Discord", "Teams"]


class Notification(_Strict, frozen=True, kw_only=True):
    url_file: str
    format: NotificationFormat | None = None  # None: by the URL
    events: tuple[Literal["Started", "Failed", "Succeeded"], ...] = ("Started", "Failed", "Succeeded")


class Settings(_Strict, frozen=True, kw_only=True):
    actions: dict[str, Action] = {}
    allow_budget_bypass: bool = False
    allow_deadline: bool = False
    allow_immediate_cordon: bool = True
    allow_out_of_service: bool = False
    allowed_while_held_keys: tuple[str, ...] = ("*",)  # patterns
    allowed_daemon_sets: tuple[str, ...] = ("*",)  # patterns of namespace/name
    expire_after: Duration = "24h"
    history_for: Duration = "30d"
    notifications: tuple[Notification, ...] = ()


def load_settings(path: str | Path) -> Settings:
    settings = read_yaml(path, Settings, "configuration")
    for name, action in settings.actions.items():
        if problem := _problem(name, action):
            raise ConfigError(f"configuration {path} is not valid: actions.{name}: {problem}")
    parse_duration(settings.expire_after)
    parse_duration(settings.history_for)
    return settings


def _problem(name: str, action: Action) -> str:
    if not is_dns_name(name) or name == RESTART_DAEMON_SET_POD:
        return f"a name has lower-case letters, digits and dashes, and {RESTART_DAEMON_SET_POD} is built in"
    if sum(map(bool, (action.command, action.http, action.job is not None, action.prometheus))) != 1:
        return "give exactly one of command, http, job and prometheus"
    if problem := selector_problem(action.nodes):
        return f"nodeSelector: {problem}"
    for key, endpoint in (("http", action.http), ("prometheus", action.prometheus)):
        if endpoint and not _is_url(endpoint.url):
            return f"{key}.url must start with http:// or https:// and name a host"
    if action.prometheus and not action.prometheus.query.strip():
        return "prometheus.query is empty"
    if action.expect_output is not None and not (action.command or action.http):
        return "expectOutput works with command and http only"
    if action.job is None:
        return "runOn works with job only" if action.run_on != "Node" else ""
    if unknown := sorted(action.job.keys() - {"metadata", "spec"}):
        return f"job is a pod template, with only metadata and spec. Move {unknown[0]} beside job, or into job.spec"
    spec = action.job.get("spec")
    if isinstance(spec, dict) and (misplaced := sorted(spec.keys() & {"runOn", "expectOutput"})):
        return f"{misplaced[0]} is no field of a pod. Move it beside job"
    if not (isinstance(spec, dict) and (containers := spec.get("containers")) and _are_mappings(containers)):
        return "job is a pod template, so it needs spec.containers"
    if action.run_on == "OtherNode" and "nodeName" in spec:
        return "with runOn: OtherNode the scheduler picks the node, so remove job.spec.nodeName"
    return ""


def _are_mappings(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.netloc)
