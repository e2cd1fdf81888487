"""kubectl's spellings, read without a cluster."""

import click
import pytest

from vacate.cli.connection import command_first, connect_options
from vacate.cli.drain import drain
from vacate.cli.drain_flags import drain_options
from vacate.cli.targets import node_names, uncordon_command
from vacate.drain.config import DrainConfig
from vacate.errors import ConfigError
from vacate.kube.kubeconfig import ConnectOptions


def parse(line):
    return dict(drain.make_context("drain", line.split()).params)


SPELLINGS = {
    "a": {},
    "--force a": {"force": True},
    "a --force=true": {"force": True},
    "a --force=T --ignore-daemonsets=1": {"force": True, "ignore_daemonsets": True},
    "a --force --force=false": {},
    "a --ignore_daemonsets": {"ignore_daemonsets": True},
    "a --delete-emptydir-data": {"delete_emptydir_data": True},
    "a --grace-period -1": {},
    "a --grace-period=0": {"grace_period": 0},
    "a --grace-period=0x10": {"grace_period": 16},
    "a --grace-period 010": {"grace_period": 8},
    "a --timeout=1m30s": {"timeout": 90},
    "a --timeout 1.5h": {"timeout": 5400},
    "a --timeout=0": {},
    "--dry-run a": {"dry_run": "client"},
    "a --dry-run=true": {"dry_run": "client"},
    "a --dry-run=server": {"dry_run": "server"},
    "a --dry-run=none": {},
    "a --pod-selector=app=web,tier!=db": {"pod_selector": "app=web,tier!=db"},
    "a --reason --force": {"reason": "--force"},
    "a --skip-wait-for-delete-timeout 60": {"skip_wait_for_delete_timeout": 60},
    "a --last app=x --last=app=y --order priority": {"last": ("app=x", "app=y"), "order": "priority"},
    "a --delete-after=0s": {"delete_after": 0},
    "a -n kube-system --cache-dir /x --warnings-as-errors -v=2": {},
}


@pytest.mark.parametrize(("line", "options"), SPELLINGS.items(), ids=SPELLINGS.keys())
def test_flags_are_read_as_kubectl_reads_them(line, options):
    flags = parse(line)
    assert flags["nodes"] == ("a",)
    assert drain_options(flags) == DrainConfig(front_end="cli", **options)


@pytest.mark.parametrize("line", ["-l pool=old", "-lpool=old", "-l=pool=old", "--selector=pool=old"])
def test_the_selectors_spellings(line):
    assert parse(line)["selector"] == "pool=old"


def test_a_switch_never_takes_the_next_word_and_nothing_after_dashes_is_a_flag():
    flags = parse("--force false -- --disable-eviction")
    assert (flags["nodes"], flags["force"], flags["disable_eviction"]) == (("false", "--disable-eviction"), True, False)


def test_connection_flags():
    line = "a -s https://x --as me --as-group one --as-group=two --request-timeout 5 --chunk-size=0 --context=prod"
    assert connect_options(parse(line)) == ConnectOptions(
        server="https://x", as_user="me", as_groups=("one", "two"), request_timeout=5, chunk_size=0, context="prod"
    )


MISTAKES = {
    "--force=yes": "neither true nor false",
    "--force=": "neither true nor false",
    "--timeout=90": "a number and a unit",
    "--timeout=-1s": "negative",
    "--timeout": "requires an argument",
    "--grace-period=5s": "not a whole number",
    "--grace-period=99999999999999999999": "not a whole number",
    "--dry-run=all": "none, client and server",
    "--ignore-daemonset": "--ignore-daemonsets",
    "-o yaml": "json",
}


@pytest.mark.parametrize(("words", "message"), MISTAKES.items(), ids=MISTAKES.keys())
def test_a_mistake_is_named(words, message):
    with pytest.raises(click.UsageError) as failure:
        parse(f"a {words}")
    assert message in failure.value.format_message()


def test_nodes_are_named_with_or_without_their_kind():
    assert node_names(["a", "node/b", "nodes/c", "no/d", "Node/e.example.com"]) == [*"abcd", "e.example.com"]


@pytest.mark.parametrize("word", ["pod/a", "node/", "/a", "node/a/b"])
def test_anything_else_is_not_a_node(word):
    with pytest.raises(ConfigError, match="not a node"):
        node_names([word])


@pytest.mark.parametrize(
    ("line", "moved"),
    [
        ("--context prod drain a", "drain --context prod a"),
        (
            "--context=prod --insecure-skip-tls-verify -v 6 drain a",
            "drain --context=prod --insecure-skip-tls-verify -v 6 a",
        ),
        ("--context drain", "--context drain"),
    ],
)
def test_connection_flags_may_come_before_the_command(line, moved):
    assert command_first(line.split(), lambda word: False) == moved.split()


def test_the_undo_command_is_quoted_and_repeats_no_secret():
    options = ConnectOptions(context="my prod; ls", server="https://me:secret@host", token="secret")
    assert uncordon_command(["a", "b"], options) == "vacate uncordon a b '--context=my prod; ls' --server=https://host"
