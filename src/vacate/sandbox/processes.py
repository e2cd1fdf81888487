"""Starts and ends a sandbox's processes. They are recorded on disk, so that another process can end them."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def isolated_environment() -> dict[str, str]:
    """This process's environment, without anything that points at a real cluster or through a proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if name != "KUBECONFIG"
        and not name.startswith(("KUBERNETES_SERVICE_", "ETCD_"))
        and not name.upper().endswith("_PROXY")
    }


class Processes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def log(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def start(self, name: str, command: Sequence[str]) -> None:
        """The command must mention the sandbox's folder: that is how `pid` tells it from a stranger."""
        with open(self.log(name), "ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=isolated_environment(),
                start_new_session=True,  # Ctrl-C is for the command in front
            )
        (self._folder / f"{name}.pid").write_text(str(process.pid))
        # For a moment after exec a process has no command line, and `pid` would take it for dead.
        while process.poll() is None and not self.pid(name):
            time.sleep(0.001)
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie

    def pid(self, name: str) -> int | None:
        """The process's ID if it still runs. IDs are reused, so the command line is checked too."""
        try:
            pid = int((self._folder / f"{name}.pid").read_text())
            if os.path.isdir("/proc/self"):
                command = Path(f"/proc/{pid}/cmdline").read_bytes()
            else:
                ps = ["ps", "-ww", "-o", "command=", "-p", str(pid)]
                command = subprocess.run(ps, capture_output=True, check=False).stdout
        except (OSError, ValueError):
            return None
        return pid if bytes(self._folder) in command else None

    def running(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.pid") if self.pid(path.stem))

    def kill(self, *names: str) -> None:
        """There is no state worth a graceful stop, and the API server's takes up to a minute."""
        pids = [pid for name in names if (pid := self.pid(name)) and pid != os.getpid()]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        while not all(map(_has_ended, pids)):
            time.sleep(0.01)


def _has_ended(pid: int) -> bool:
    """A dying process loses its command line first, and keeps its ports until its last thread has gone."""
    try:
        if not os.path.isdir("/proc/self"):
            os.kill(pid, 0)
            return False
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        return state == "Z" and len(os.listdir(f"/proc/{pid}/task")) == 1  # nobody may ever collect it
    except OSError:
        return True
