"""Actions whose runs a test can read and hold up."""

from vacate.sandbox import stage

_SCRIPT = """cd "$0"; echo "$*" >> ran
while [ -e "hold-$1" ] && [ -d "/proc/$PPID" ]; do sleep 0.05; done"""


class Actions:
    def __init__(self, cluster):
        self._folder = cluster.home
        (self._folder / "ran").touch()

    def command(self, name, *words):
        """It notes its name and these words, by default its node."""
        return ["sh", "-c", _SCRIPT, str(self._folder), name, *(words or ["{node}"])]

    def config(self, *names, **with_words):
        wanted = dict.fromkeys(names, ()) | {name: words.split() for name, words in with_words.items()}
        actions = {name: {"command": self.command(name, *words)} for name, words in wanted.items()}
        return {"actions": actions, "allowOutOfService": True}

    @property
    def ran(self):
        return (self._folder / "ran").read_text().splitlines()

    async def until_ran(self, line, times=1):
        async def ran():
            return self.ran.count(line) >= times

        await stage.until(ran, f"{line!r} to run")

    def hold(self, name):
        (self._folder / f"hold-{name}").touch()

    def let_pass(self, name):
        (self._folder / f"hold-{name}").unlink(missing_ok=True)


def steps(*names, **fields):
    return [{"action": name} | fields for name in names]
