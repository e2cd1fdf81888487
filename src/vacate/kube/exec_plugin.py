"""Runs a kubeconfig's exec plugin, as the EKS, GKE and AKS helpers and kubelogin expect to be run."""

import asyncio
import os
import sys
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec

from vacate.errors import ConfigError
from vacate.kube.kubeconfig import ClusterEntry, ExecEntry
from vacate.kube.kuberc import permitted_plugin
from vacate.kube.tls import authority_pem

_V1, _V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"


class Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    def __repr__(self) -> str:
        return "Issued(...)"


class _Reply(msgspec.Struct, frozen=True, rename="camel"):
    api_version: str = ""
    status: Issued | None = None


async def run_plugin(plugin: ExecEntry, cluster: ClusterEntry, kuberc: str) -> Issued:
    program = permitted_plugin(plugin.command, kuberc)
    interactive = _interactive(plugin)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    info = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    environ = os.environ | {item.name: item.value for item in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *plugin.args,
            env=environ | {"KUBERNETES_EXEC_INFO": info.decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        hint = " ".join(plugin.install_hint.split()) or "Install it, or correct the kubeconfig's exec command"
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot run the credential plugin {plugin.command}: {cause}. {hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise ConfigError(
            f"the credential plugin {plugin.command} exited with status {process.returncode}. "
            "Log in again, or run it by hand to see why"
        )
    return _read_reply(output, plugin)


def _interactive(plugin: ExecEntry) -> bool:
    if plugin.api_version not in (_V1, _V1BETA1):
        raise ConfigError(f"the kubeconfig's exec apiVersion is {plugin.api_version!r}: use {_V1} or {_V1BETA1}")
    mode = plugin.interactive_mode or ("IfAvailable" if plugin.api_version == _V1BETA1 else "")
    if mode not in ("Never", "IfAvailable", "Always"):
        raise ConfigError("the kubeconfig's exec plugin needs interactiveMode: Never, IfAvailable or Always")
    terminal = sys.stdin is not None and sys.stdin.isatty()
    if mode == "Always" and not terminal:
        raise ConfigError(f"the credential plugin {plugin.command} needs a terminal (interactiveMode: Always)")
    return terminal and mode != "Never"


def _cluster_info(cluster: ClusterEntry) -> dict[str, Any]:
    extensions = {item.name: item.extension for item in cluster.extensions}
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority_pem(cluster),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    info = {"server": cluster.server, "config": extensions.get("client.authentication.k8s.io/exec")}
    return info | {key: value for key, value in optional.items() if value}


def _read_reply(output: bytes, plugin: ExecEntry) -> Issued:
    """The output is secret, so no error repeats any of it."""
    try:
        try:
            reply = msgspec.json.decode(output, type=_Reply)
        except msgspec.DecodeError:
            reply = msgspec.yaml.decode(output, type=_Reply)
    except (msgspec.DecodeError, ValueError, RecursionError):
        problem = "no valid ExecCredential"
    else:
        issued = reply.status or Issued()
        if reply.api_version != plugin.api_version:
            problem = f"an apiVersion other than the kubeconfig's {plugin.api_version}"
        elif bool(issued.client_certificate_data) != bool(issued.client_key_data):
            problem = "only one of a certificate and its key"
        elif not (issued.token or issued.client_certificate_data):
            problem = "neither a token nor a certificate"
        else:
            return issued
    raise ConfigError(f"the credential plugin {plugin.command} printed {problem}. Run it by hand to check")
