"""The defaults that a user's kuberc gives to kubectl's `drain`, `cordon` and `uncordon`, which ours replace."""

from vacate.kube.kuberc import find_kuberc, read_kuberc


def default_flags(command: str, args: list[str]) -> list[str]:
    """Those that `args` does not set itself."""
    words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
    preference = read_kuberc(find_kuberc(words[words.index("--kuberc") + 1] if "--kuberc" in words[:-1] else ""))
    return [
        f"--{option.name}={option.default}"
        for entry in (*preference.defaults, *preference.overrides)
        for option in (*entry.options, *entry.flags)
        if entry.command == command and f"--{option.name}" not in words
    ]
