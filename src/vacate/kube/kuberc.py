"""Finds and reads kubectl's preferences, and applies their policy on credential plugins."""

import os
import shutil
from typing import Literal

import msgspec

from vacate.errors import ConfigError
from vacate.files import read_yaml


class Option(msgspec.Struct):
    name: str
    default: str = ""


class Defaults(msgspec.Struct):
    command: str = ""
    options: tuple[Option, ...] = ()
    flags: tuple[Option, ...] = ()  # v1alpha1's word for `options`


class _AllowedPlugin(msgspec.Struct):
    command: str = ""
    name: str = ""  # kubectl 1.35's word for `command`


class Preference(msgspec.Struct, rename="camel"):
    defaults: tuple[Defaults, ...] = ()
    overrides: tuple[Defaults, ...] = ()  # v1alpha1's word for `defaults`
    credential_plugin_policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] = ""
    credential_plugin_allowlist: tuple[_AllowedPlugin, ...] | None = None


def find_kuberc(flag: str) -> str:
    """The path of the kuberc that applies, or "". `flag` is the value of --kuberc."""
    if os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return ""
    if os.environ.get("KUBERC") == "off":
        if flag:
            raise ConfigError("KUBERC=off and --kuberc exclude each other: keep one")
        return ""
    at_home = os.path.expanduser("~/.kube/kuberc")
    return flag or os.environ.get("KUBERC") or (at_home if os.path.exists(at_home) else "")


def read_kuberc(path: str) -> Preference:
    return read_yaml(path, Preference, "kuberc", first_document=True) if path else Preference()


def permitted_plugin(command: str, flag: str) -> str:
    """The program to run for a kubeconfig's exec `command`. Raises if the kuberc forbids it."""
    path = find_kuberc(flag)
    preference = read_kuberc(path)
    if problem := _policy_problem(preference):
        raise ConfigError(f"kuberc {path} is not valid: {problem}")
    refusal = f"the credential plugin {command} is not allowed by kuberc {path}"
    if preference.credential_plugin_policy == "DenyAll":
        raise ConfigError(f"{refusal}: its credentialPluginPolicy is DenyAll. Change that if you trust the plugin")
    if preference.credential_plugin_allowlist is None:
        return command
    # The path that was checked is the one to run: the kubeconfig's `env` can give the plugin another PATH.
    if not (program := shutil.which(command)):
        raise ConfigError(f"{refusal}: it cannot be found. Install it, or correct the kubeconfig's exec command")
    if program not in (shutil.which(entry.command or entry.name) for entry in preference.credential_plugin_allowlist):
        raise ConfigError(f"{refusal}: if you trust {program}, add it to credentialPluginAllowlist")
    return program


def _policy_problem(preference: Preference) -> str:
    entries = preference.credential_plugin_allowlist
    if preference.credential_plugin_policy != "Allowlist":
        return "" if entries is None else "credentialPluginAllowlist needs credentialPluginPolicy: Allowlist"
    if not entries:
        return "credentialPluginAllowlist has no entry. Add one, or set credentialPluginPolicy: DenyAll"
    for index, entry in enumerate(entries):
        if len({entry.command, entry.name} - {""}) != 1:
            return f"credentialPluginAllowlist[{index}] must give one command"
        if (command := entry.command or entry.name) != os.path.normpath(command):
            return f"credentialPluginAllowlist[{index}] must be written as {os.path.normpath(command)}"
    return ""
