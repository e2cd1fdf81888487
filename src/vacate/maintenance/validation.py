"""Why a Maintenance cannot be carried out: what its schema cannot check. Pure."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from vacate.api.maintenance import OUT_OF_SERVICE, RESTART_DAEMON_SET_POD, DrainSpec, Step, WhileHeld, Work
from vacate.durations import parse_duration
from vacate.errors import ConfigError
from vacate.kube.objects import Node
from vacate.kube.selectors import is_label_key, is_label_value, selector_problem
from vacate.maintenance.drain_options import drain_config
from vacate.maintenance.settings import Settings
from vacate.nodes.record import own_labels
from vacate.nodes.rules import OUT_OF_SERVICE as OUT_OF_SERVICE_TAINT
from vacate.nodes.rules import QUORUM_LABELS

# The labels that a kubelet may not set, since workloads are isolated by them, and our own keys.
_PROTECTED_KEYS = (
    "node-restriction.kubernetes.io/*",
    "*.node-restriction.kubernetes.io/*",
    "vacate.dev/*",
    "*.vacate.dev/*",
)


# These say what a node is. With another value, DaemonSets' pods leave it and volumes no longer fit it.
_IDENTITY_LABELS = (
    *(f"kubernetes.io/{name}" for name in ("os", "arch", "hostname", "role")),
    *QUORUM_LABELS,
    "node.kubernetes.io/instance-type",
    "node.kubernetes.io/windows-build",
    "topology.kubernetes.io/*",
    "beta.kubernetes.io/*",
    "failure-domain.beta.kubernetes.io/*",
)


def problem_with(spec: Work, node: Node | None, settings: Settings) -> str:
    """The first problem, or "". Without a node, actions' node selectors go unchecked."""
    try:
        _check_permissions(spec, settings)
        _check_while_held(spec.while_held, settings)
        drain_config(spec)
        drain = spec.drain
        if problem := disabled_drain_problem(drain):
            raise ConfigError(problem)
        _check_durations(spec.deadline, drain.delay, drain.backoff, drain.eviction_interval)
        if drain.protected_namespaces and (problem := selector_problem(drain.protected_namespaces)):
            raise ConfigError(f"drain.protectedNamespaces: {problem}")
        for step in spec.steps:
            _check_step(step, node, settings)
        if spec.on_success:
            _check_action(spec.on_success, node, settings)
    except ConfigError as error:
        return str(error)
    return ""


def disabled_drain_problem(drain: DrainSpec) -> str:
    """These name pods that must be off the node before the work. With no drain, it would start under them."""
    named = {
        "resources": drain.resources,
        "resourceClaims": drain.resource_claims,
        "waitFor": drain.wait_for,
        "waitForJobs": drain.wait_for_jobs,
    }
    if drain.enabled or not (field := next((name for name, value in named.items() if value), "")):
        return ""
    return f"drain.{field} does nothing with drain.enabled: false, which only cordons. Set enabled: true, or remove it"


def _check_permissions(spec: Work, settings: Settings) -> None:
    drain = spec.drain
    bypasses = {
        "drain.disableEviction": drain.disable_eviction,
        "drain.deleteAfter": drain.delete_after is not None,
        "drain.protectedNamespaces": drain.protected_namespaces is not None,
        "a NoExecute taint in whileHeld.taints": any(taint.effect == "NoExecute" for taint in spec.while_held.taints),
    }
    for field, used in bypasses.items():
        if used and not settings.allow_budget_bypass:
            raise ConfigError(f"{field} breaks PDBs, so the controller's configuration must allowBudgetBypass")
    if spec.deadline is not None and not settings.allow_deadline:
        raise ConfigError("deadline skips the queue, so the controller's configuration must allowDeadline")
    if spec.cordon == "Immediately" and not settings.allow_immediate_cordon:
        raise ConfigError("cordon: Immediately is turned off by allowImmediateCordon in the controller's configuration")


def _check_while_held(wanted: WhileHeld, settings: Settings) -> None:
    for key in (*wanted.labels, *wanted.annotations, *(taint.key for taint in wanted.taints)):
        if not is_label_key(key):
            raise ConfigError(f"whileHeld: {key!r} cannot be the key of a label, annotation or taint")
        if key == OUT_OF_SERVICE_TAINT.key:
            raise ConfigError(
                f"whileHeld: {key} is set by the step {OUT_OF_SERVICE}, which checks that the node is down"
            )
        if _matches(key, _PROTECTED_KEYS) or (key in wanted.labels and _matches(key, _IDENTITY_LABELS)):
            raise ConfigError(f"whileHeld: {key} is protected, and cannot be set by a Maintenance")
        if not _matches(key, settings.allowed_while_held_keys):
            raise ConfigError(f"whileHeld: {key} is not among the configuration's allowedWhileHeldKeys")
    for value in (*wanted.labels.values(), *(taint.value for taint in wanted.taints)):
        if not is_label_value(value):
            raise ConfigError(f"whileHeld: {value!r} cannot be the value of a label or taint")
    if len({(taint.key, taint.effect) for taint in wanted.taints}) < len(wanted.taints):
        raise ConfigError("whileHeld.taints: two taints have the same key and effect")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _check_durations(*texts: str | None) -> None:
    for text in filter(None, texts):
        parse_duration(text)


def _check_step(step: Step, node: Node | None, settings: Settings) -> None:
    if (step.action == RESTART_DAEMON_SET_POD) != (step.daemon_set is not None):
        raise ConfigError(f"a step has a daemonSet if, and only if, its action is {RESTART_DAEMON_SET_POD}")
    if ref := step.daemon_set:
        if not _matches(f"{ref.namespace}/{ref.name}", settings.allowed_daemon_sets):
            raise ConfigError(
                f"daemonSet {ref.namespace}/{ref.name} is not among the configuration's allowedDaemonSets"
            )
    elif step.action != OUT_OF_SERVICE or step.action in settings.actions:
        _check_action(step.action, node, settings)
    elif not settings.allow_out_of_service:
        raise ConfigError(f"{OUT_OF_SERVICE} deletes pods by force, so the configuration must allowOutOfService")
    _check_durations(step.timeout, step.retry_interval)
    if step.until:
        _check_action(step.until.action, node, settings)
        _check_durations(step.until.within, step.until.interval, step.until.timeout)


def _check_action(name: str, node: Node | None, settings: Settings) -> None:
    if not (action := settings.actions.get(name)):
        raise ConfigError(f"{name} is not an action in the controller's configuration")
    if node and not action.nodes.matches(own_labels(node)):
        raise ConfigError(f"action {name} may not run on {node.name}: its nodeSelector is {action.nodes}")
