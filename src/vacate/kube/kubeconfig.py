"""Finds, merges and overrides kubeconfig files by kubectl's rules."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from vacate.errors import ConfigError
from vacate.files import read_yaml
from vacate.text import name_some

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
T = TypeVar("T")


class _Secretive(msgspec.Struct, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return []


class ConnectOptions(_Secretive, frozen=True, kw_only=True):
    """kubectl's connection flags. An empty field leaves the kubeconfig's value in force."""

    kubeconfig: str = ""
    context: str = ""
    cluster: str = ""
    user: str = ""
    server: str = ""
    certificate_authority: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    client_certificate: str = ""
    client_key: str = ""
    token: str = ""
    username: str = ""
    password: str = ""
    as_user: str = ""
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    disable_compression: bool = False
    request_timeout: float = 0  # seconds; 0 leaves the limit to Vacate
    chunk_size: int = 500  # objects to a page of a list; 0 turns paging off
    as_user_extra: tuple[str, ...] = ()  # each KEY=VALUE
    proxy_url: str = ""
    kuberc: str = ""  # for its policy on credential plugins


class _Extension(msgspec.Struct, frozen=True):
    name: str = ""
    extension: Any = None


class ClusterEntry(_Secretive, frozen=True, kw_only=True, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()


class _Variable(_Secretive, frozen=True, kw_only=True):
    name: str
    value: str = ""


class ExecEntry(_Secretive, frozen=True, kw_only=True, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(_Secretive, frozen=True, kw_only=True):
    name: str = ""
    config: dict[str, str] = {}


class UserEntry(_Secretive, frozen=True, kw_only=True, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: ExecEntry | None = None


class _Context(msgspec.Struct, frozen=True):
    cluster: str = ""
    user: str = ""


class _Named(msgspec.Struct, frozen=True):
    name: str = ""
    cluster: ClusterEntry = ClusterEntry()
    user: UserEntry = UserEntry()
    context: _Context = _Context()


class _File(msgspec.Struct, frozen=True, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


class Endpoint(msgspec.Struct, frozen=True):
    """The cluster to talk to and the identity to use, with every path absolute."""

    cluster: ClusterEntry
    user: UserEntry
    context: str = ""  # the one that names this cluster, if any does
    kuberc: str = ""  # as --kuberc gives it


def load_endpoint(options: ConnectOptions, environ: Mapping[str, str] = os.environ) -> Endpoint:
    paths = _paths(options, environ)
    clusters: dict[str, ClusterEntry] = {}
    users: dict[str, UserEntry] = {}
    contexts: dict[str, _Context] = {}
    current = ""
    # The first file to set anything wins it whole. Letting the last win could drain the wrong cluster.
    for path in paths:
        file, folder = read_yaml(path, _File, "kubeconfig"), path.absolute().parent
        current = current or file.current_context
        clusters = {
            name: _anchor(entry.cluster, folder, "certificate_authority")
            for name, entry in _by_name(file.clusters, "cluster", path).items()
        } | clusters
        users = {
            name: _anchor_user(entry.user, folder) for name, entry in _by_name(file.users, "user", path).items()
        } | users
        contexts = {name: entry.context for name, entry in _by_name(file.contexts, "context", path).items()} | contexts

    context = _pick(contexts, options.context or current, "context") or _Context()
    cluster = _pick(clusters, options.cluster, "cluster") or clusters.get(context.cluster, ClusterEntry())
    user = _pick(users, options.user, "user") or users.get(context.user, UserEntry())
    # Whoever names a kubeconfig means another cluster, even if the file turns out missing or empty.
    named = paths or environ.get("KUBECONFIG") or options.server
    if not named and (host := environ.get("KUBERNETES_SERVICE_HOST")):
        cluster, user = _in_cluster(host, environ.get("KUBERNETES_SERVICE_PORT", "443"), options)
    cluster, user = _override_cluster(cluster, options), _override_user(user, options)
    if not cluster.server:
        raise ConfigError(_why_no_server(paths, context, environ))
    _validate(cluster, user)
    server = _server_url(cluster, user)
    if user == UserEntry() and not options.user and server.startswith("https:"):
        _pick(users, context.user, "user")  # going on as anonymous would read as a missing RBAC permission
    context_name = "" if options.server or options.cluster else options.context or current
    return Endpoint(replace(cluster, server=server), user, context_name, options.kuberc)


def entry_names(options: ConnectOptions, section: str) -> list[str]:
    """The names under `contexts`, `clusters` or `users`, for the shell to complete."""
    files = (read_yaml(path, _File, "kubeconfig") for path in _paths(options, os.environ))
    return sorted({entry.name for file in files for entry in getattr(file, section)})


def decode_data(text: str, field: str) -> bytes:
    """The content of a `...-data` field. The `base64` command wraps its lines, so white space is ignored."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ConfigError(f"the kubeconfig's {field} is not base64: encode the whole PEM file again") from None


def _paths(options: ConnectOptions, environ: Mapping[str, str]) -> list[Path]:
    if options.kubeconfig:
        return [Path(options.kubeconfig)]
    listed = environ.get("KUBECONFIG") or os.path.join(
        environ.get("HOME") or os.path.expanduser("~"), ".kube", "config"
    )
    return [Path(name) for name in dict.fromkeys(listed.split(os.pathsep)) if os.path.exists(name)]


def _by_name(entries: tuple[_Named, ...], what: str, path: Path) -> dict[str, _Named]:
    found: dict[str, _Named] = {}
    for entry in entries:
        if found.setdefault(entry.name, entry) is not entry:
            raise ConfigError(f"kubeconfig {path} defines {what} {entry.name!r} twice: rename or remove one")
    return found


def _pick(entries: Mapping[str, T], name: str, what: str) -> T | None:
    if name and name not in entries:
        known = name_some(entries, 10) or "none"
        raise ConfigError(f"{what} {name!r} is not in the kubeconfig (it has: {known}). Choose with --{what}")
    return entries[name] if name else None


_Entry = TypeVar("_Entry", bound=msgspec.Struct)


def _anchor(entry: _Entry, folder: Path, *fields: str) -> _Entry:
    """Paths in a file are relative to that file. As in Go, `..` is resolved before any symbolic link."""
    paths = {name: os.path.normpath(folder / path) for name in fields if (path := getattr(entry, name))}
    return replace(entry, **paths)


def _anchor_user(user: UserEntry, folder: Path) -> UserEntry:
    if user.exec and os.sep in user.exec.command:  # a bare name is looked up on PATH
        user = replace(user, exec=_anchor(user.exec, folder, "command"))
    return _anchor(user, folder, "client_certificate", "client_key", "token_file")


def _in_cluster(host: str, port: str, options: ConnectOptions) -> tuple[ClusterEntry, UserEntry]:
    address = f"[{host}]" if ":" in host else host
    return (
        ClusterEntry(server=f"https://{address}:{port}", certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        UserEntry(token_file="" if options.token else str(SERVICE_ACCOUNT / "token")),
    )


def _given(options: ConnectOptions, *fields: str) -> dict[str, Any]:
    return {name: value for name in fields if (value := getattr(options, name))}


def _override_cluster(cluster: ClusterEntry, options: ConnectOptions) -> ClusterEntry:
    changes = _given(options, "server", "disable_compression", "proxy_url")
    if options.server or options.tls_server_name:
        changes["tls_server_name"] = options.tls_server_name
    if options.insecure_skip_tls_verify or options.certificate_authority:
        changes["insecure_skip_tls_verify"] = options.insecure_skip_tls_verify
        changes["certificate_authority"] = options.certificate_authority
        changes["certificate_authority_data"] = ""
    return replace(cluster, **changes)


def _override_user(user: UserEntry, options: ConnectOptions) -> UserEntry:
    changes = _given(options, "token", "username", "password", "as_user", "as_uid", "as_groups")
    for pair in options.as_user_extra:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise ConfigError(f"--as-user-extra takes KEY=VALUE, not {pair!r}")
        changes.setdefault("as_user_extra", {}).setdefault(key, []).append(value)
    for name, path in _given(options, "client_certificate", "client_key").items():
        changes |= {name: path, f"{name}_data": ""}
    return replace(user, **changes)


def _why_no_server(paths: list[Path], context: _Context, environ: Mapping[str, str]) -> str:
    if not paths:
        where = f"KUBECONFIG={listed}" if (listed := environ.get("KUBECONFIG")) else "~/.kube/config"
        return f"no kubeconfig found ({where} does not exist). Pass --kubeconfig or set KUBECONFIG"
    files = ", ".join(map(str, paths))
    if context.cluster:
        return f"kubeconfig {files} gives no server for cluster {context.cluster!r}: add it, or pass --server"
    return f"kubeconfig {files} selects no cluster: set current-context, or pass --context"


def _validate(cluster: ClusterEntry, user: UserEntry) -> None:
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    exclusive = {
        "certificate-authority and certificate-authority-data": (
            cluster.certificate_authority and cluster.certificate_authority_data
        ),
        "a certificate authority and insecure-skip-tls-verify": authority and cluster.insecure_skip_tls_verify,
        "client-certificate and client-certificate-data": (user.client_certificate and user.client_certificate_data),
        "client-key and client-key-data": user.client_key and user.client_key_data,
        "a token and a username or password": user.token and (user.username or user.password),
        "exec and auth-provider": user.exec and user.auth_provider,
    }
    for pair, both in exclusive.items():
        if both:
            raise ConfigError(f"the connection settings give both {pair}: keep one")
    if (user.client_certificate or user.client_certificate_data) and not (user.client_key or user.client_key_data):
        raise ConfigError("a client certificate needs its key: set client-key or client-key-data")
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise ConfigError("impersonating a UID, a group or extras needs a user too: pass --as")
    if cluster.tls_server_name and not is_host(cluster.tls_server_name):
        raise ConfigError(f"tls-server-name {cluster.tls_server_name!r} is not a host name: correct it")


def is_host(name: str | None) -> bool:
    """Whether the resolver and `ssl` can take the name at all. They raise ValueError on the rest."""
    if not name or not name.isprintable() or " " in name:
        return False
    try:
        name.encode("idna")
    except ValueError:
        return False
    return True


def _server_url(cluster: ClusterEntry, user: UserEntry) -> str:
    server = cluster.server
    if "://" not in server:
        secure = (
            cluster.certificate_authority
            or cluster.certificate_authority_data
            or cluster.insecure_skip_tls_verify
            or user.client_certificate
            or user.client_certificate_data
        )
        server = f"{'https' if secure else 'http'}://{server}"
    try:
        url = urlsplit(server)
        if url.scheme in ("http", "https") and is_host(url.hostname) and url.port != 0:
            # A password in the URL would be repeated by every message that names the server.
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    except ValueError:
        pass
    raise ConfigError("the server is not a URL such as https://HOST:6443: check --server or the kubeconfig")
