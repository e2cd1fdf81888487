"""`vacate plan`."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TextIO

import click
import msgspec

from vacate.cli.connection import connect_options, connection_flags, ignored_namespace, run_connected
from vacate.cli.drain_flags import drain_flags, drain_options
from vacate.cli.flags import INTEGER, Command, flag, json_flag, switch
from vacate.cli.output import say_warning, write
from vacate.cli.tables import table
from vacate.cli.targets import node_names, target_flags
from vacate.errors import ConfigError
from vacate.planning.planner import plan_nodes
from vacate.planning.report import CODES, Finding, Plan
from vacate.tenants.work import describe_losses, is_gang
from vacate.text import counted, name_some, printable

BLOCKED = 3
_MOST_LINES = 10


@click.command(cls=Command)
@target_flags
@switch(
    "--all",
    "all_nodes",
    help="Plan every node of the cluster, each on its own. The table has a row for each node, the JSON every pod.",
)
@flag(
    "--fail-on",
    multiple=True,
    metavar="CODE,...",
    help="Exit with 3 on these warnings too, such as LastReplica. The verdict stays ok.",
)
@json_flag
@flag("--parallel", type=INTEGER, default=1, hidden=True, expose_value=False)  # so that a drain's line can be pasted
@drain_flags
@connection_flags
@ignored_namespace
def plan(nodes: tuple[str, ...], selector: str, all_nodes: bool, output: str | None, **flags: Any) -> int:
    """Say what a drain would do and what would stop it. Changes nothing.

    Several nodes are planned as `drain` takes them, all cordoned first. With --dry-run=server it also asks the API
    server whether it would admit each workload's eviction and replacement; otherwise it only reads.

    Findings with the same code and fix are printed together, up to ten lines; the JSON has them all. The exit status
    is 0 without a blocker, 3 with one, and 1 if no plan could be made.

    \b
      vacate plan worker-1 --ignore-daemonsets
      vacate plan --all --ignore-daemonsets --surge -o json
    """
    fail_on = _codes(flags.pop("fail_on"))
    names, options = node_names(nodes), drain_options(flags)
    if not (names or selector or all_nodes):
        raise ConfigError("name a node, select some with -l, or pass --all")
    result = run_connected(
        connect_options(flags), lambda client: plan_nodes(client, names, selector, options, all_nodes=all_nodes)
    )
    if not result.nodes:
        say_warning(result.findings[0].message)
    failing = {item.code for item in result.findings if item.severity == "warning"} & fail_on
    if output:
        write(json.dumps(msgspec.to_builtins(result)))
    elif result.nodes:
        write(_node_table(result) if all_nodes else _pod_table(result))
        print_findings(result.findings)
        write("")
        # Planned one by one, a gang's nodes each lose the whole gang.
        losses = {
            item.object if is_gang(item) else (node.name, item.object): item
            for node in result.nodes
            for item in node.lost_work
        }
        if losses:
            write(f"Lost work, if drained now: {describe_losses(losses.values())}")
        if options.dry_run != "server":
            write("Admission policies and webhooks were not asked. Use --dry-run=server to ask them.")
        write(_summary(result, all_nodes) + (f"; --fail-on matches {', '.join(sorted(failing))}" if failing else ""))
    return BLOCKED if failing or result.verdict == "blocked" else 0


def _codes(values: Sequence[str]) -> set[str]:
    codes = {code.strip() for value in values for code in value.split(",")}
    if unknown := codes.difference(CODES):
        raise ConfigError(f"--fail-on: {min(unknown)!r} is not the code of a finding. The codes are {', '.join(CODES)}")
    return codes


def print_findings(findings: Sequence[Finding], stream: TextIO | None = None) -> None:
    """Findings with the same code and fix make one paragraph, with a line for each message."""
    groups: defaultdict[tuple[str, str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.severity, finding.code, finding.fix].append(finding)
    for (severity, code, fix), group in groups.items():
        by_message: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in group:
            by_message[finding.message].append(finding)
        if len(by_message) == 1:
            title, details = _where(group), list(by_message)
        else:
            title = counted(len(group), "finding")
            details = [f"{_where(alike)}: {message}" for message, alike in by_message.items()]
            if len(details) > _MOST_LINES:
                details[_MOST_LINES:] = [f"and {len(details) - _MOST_LINES} more, which plan -o json lists"]
        lines = (f"{severity.upper()} {code}: {title}", *(f"  {line}" for line in details), f"  Fix: {fix}.")
        write("\n" + "\n".join(map(printable, lines)), stream)


def _where(findings: Sequence[Finding]) -> str:
    nodes = {name for finding in findings for name in finding.nodes}
    return name_some({finding.object for finding in findings}) + (f" (on {name_some(nodes, 3)})" if nodes else "")


def _pod_table(result: Plan) -> str:
    rows: list[tuple[str, ...]] = []
    for node in result.nodes:
        rows += ((node.name, f"{pod.namespace}/{pod.name}", pod.action, pod.reason) for pod in node.pods)
        if not node.pods:
            rows.append((node.name, "", "", ""))
    return table(("NODE", "POD", "ACTION", "REASON"), rows)


def _node_table(result: Plan) -> str:
    codes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for finding in result.findings:
        for name in finding.nodes:
            codes[name][finding.code] = None
    blocked = _blocked_nodes(result)
    rows = []
    for node in result.nodes:
        actions = sorted(Counter(pod.action for pod in node.pods).items())
        pods = ", ".join(f"{number} {action}" for action, number in actions)
        rows.append((node.name, "blocked" if node.name in blocked else "ok", pods, ", ".join(codes[node.name])))
    return table(("NODE", "VERDICT", "PODS", "FINDINGS"), rows)


def _blocked_nodes(result: Plan) -> set[str]:
    return {name for finding in result.blockers for name in finding.nodes}


def _summary(result: Plan, all_nodes: bool) -> str:
    blockers = len(result.blockers)
    counts = f"{counted(blockers, 'blocker')}, {counted(len(result.findings) - blockers, 'warning')}"
    if all_nodes:
        counts += f"; {len(_blocked_nodes(result))} of {counted(len(result.nodes), 'node')} blocked"
    return f"Verdict: {result.verdict} ({counts})"
