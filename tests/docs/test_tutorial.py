"""Runs the tutorial's commands in one shell, as the page has them, from `sandbox up` to `sandbox down`."""

import os
import re
import sys
from pathlib import Path

from tests.support.commands import VACATE, Running
from vacate.sandbox.programs import kubernetes_programs

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
# Each block of commands, and the output that is shown right after it.
STEPS = re.findall(r"(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE)


async def test_the_tutorial_works_as_written(tmp_path):
    programs = (await kubernetes_programs()).parent
    (tmp_path / ".cache/vacate").mkdir(parents=True)
    (tmp_path / ".cache/vacate" / programs.name).symlink_to(programs)
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "VACATE_CACHE": "",
        "XDG_CACHE_HOME": "",
    }
    script = "exec 2>&1; trap 'echo \"# exits $?\"' ERR\n" + "echo '# next'\n".join(block for block, _ in STEPS)

    # `timeout` ends the shell's commands too, and leaves the output to say where it hung.
    shell = await Running.start(["timeout", "150", "bash", "-c", script], tmp_path, env, tmp_path)
    try:
        outputs = (await shell.result(180)).out.split("# next\n")
    finally:
        await (await Running.start([*VACATE, "sandbox", "down"], tmp_path, env)).result()

    assert len(STEPS) == PAGE.count("```sh") and sum(bool(shown) for _, shown in STEPS) == PAGE.count("```text")
    for (commands, shown), output in zip(STEPS, outputs, strict=True):
        assert re.findall(r"# exits \d+", output) == re.findall(r"# exits \d+", commands), commands + output
        for line in shown.splitlines():
            assert re.search("(?m)^" + ".*".join(map(re.escape, line.split("..."))), output), f"{line}\n\n{output}"
