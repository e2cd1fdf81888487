import pytest

from tests.nodes.test_node_rules import node
from vacate.errors import ConfigError
from vacate.roll.command import Command, check_command, run_command
from vacate.roll.events import RollError


async def test_the_command_is_told_about_its_node_and_both_streams_are_shown():
    lines = []
    script = 'echo "$0" $VACATE_NODE; echo $VACATE_PROVIDER_ID >&2; exit 7'
    command = ["sh", "-c", script, "$(id); {node}.{address} {provider-id} {other}"]
    assert await run_command(Command(command), node(spec={"providerID": "x://1"}), 0, lines.append) == (
        "its command exited with status 7",
        False,
    )
    assert lines == ["$(id); a.a x://1 {other} a", "x://1"]


async def test_a_timeout_may_be_the_commands_own_reboot_and_a_missing_program_is_not():
    stopped = "its command was stopped after 0.05s (--command-timeout)"
    assert await run_command(Command(["sleep", "600"]), node(), 0.05, print) == (stopped, True)
    with pytest.raises(RollError, match="cannot run '/no/such/program': No such file"):
        await run_command(Command(["/no/such/program"]), node(), 0, print)


@pytest.mark.parametrize(
    ("program", "fix"),
    [("./a.sh", "Make it executable"), ("a.sh", "Write ./a.sh"), ("echo hi", "No shell"), ("no-such", "No such")],
)
def test_a_program_that_cannot_run_is_refused_with_the_fix(tmp_path, monkeypatch, program, fix):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.sh").write_text("")
    with pytest.raises(ConfigError, match=fix):
        check_command(Command([program]), [node()])
