"""The loader against kubectl: both get the same files and flags, and the API server says who each one is."""

import base64
import shutil
from types import SimpleNamespace

import pytest
import yaml

from tests.kube.support import FAILS, both_are, encoded, kubeconfig, trusted, vacate_is, who, write
from vacate.errors import ConfigError, ForbiddenError, VacateError
from vacate.kube import credentials
from vacate.kube import kubeconfig as loader
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions, load_endpoint

SECRET = "s3cr3t-t0ken"


@pytest.fixture(scope="module")
def kit(sandbox, tmp_path_factory):
    """A folder with `ca.crt`, `token`, and certificates for `ann` and `bob`."""
    folder = tmp_path_factory.mktemp("kit")
    shutil.copy(sandbox.authority.certificate, folder / "ca.crt")
    write(folder / "token", f"{sandbox.token}\n")
    for name in ("ann", "bob"):
        for source in sandbox.authority.client(name):
            shutil.copy(source, folder / f"{name}{source.suffix}")
    return SimpleNamespace(folder=folder, token=sandbox.token, server=f"https://127.0.0.1:{sandbox.port}")


ANN = {"client-certificate": "ann.crt", "client-key": "ann.key"}
ANN_DATA = {"client-certificate-data": "<ann.crt>", "client-key-data": "<ann.key>"}
ADMIN = {"token": "<token>"}
NO_CA = {"certificate-authority": None}
ELSEWHERE = {"tls-server-name": "other.example"}
OIDC = {"client-id": "c", "idp-issuer-url": "https://127.0.0.1:1"}

# Changes to the cluster entry, the user entry, flags, and who that makes us.
CASES = {
    "token": ({}, ADMIN, {}, "admin"),
    "wrong token": ({}, {"token": SECRET}, {}, FAILS),
    "relative token file": ({}, {"tokenFile": "token"}, {}, "admin"),
    "missing token file": ({}, {"tokenFile": "none"}, {}, FAILS),
    "token file beats token": ({}, {"tokenFile": "token", "token": SECRET}, {}, "admin"),
    "token file beats --token": ({}, {"tokenFile": "token"}, {"token": SECRET}, "admin"),
    "token stands in for a missing file": ({}, {"tokenFile": "none"} | ADMIN, {}, "admin"),
    "--token beats token": ({}, {"token": SECRET}, {"token": "<token>"}, "admin"),
    "token and password": ({}, ADMIN | {"username": "a", "password": SECRET}, {}, FAILS),
    "relative certificate": ({}, ANN, {}, "ann"),
    "certificate data": ({}, ANN_DATA, {}, "ann"),
    "base64 wrapped in lines": ({}, ANN_DATA | {"client-key-data": "<wrapped>"}, {}, "ann"),
    "certificate file with key data": (
        {},
        {"client-certificate": "ann.crt", "client-key-data": "<ann.key>"},
        {},
        "ann",
    ),
    "certificate file and data": ({}, ANN | ANN_DATA, {}, FAILS),
    "certificate without key": ({}, {"client-certificate": "ann.crt"}, {}, FAILS),
    "another's key": ({}, ANN | {"client-key": "bob.key"}, {}, FAILS),
    "certificate flags beat files": ({}, ANN, {"client_certificate": "/bob.crt", "client_key": "/bob.key"}, "bob"),
    "CA data": (NO_CA | {"certificate-authority-data": "<ca.crt>"}, ADMIN, {}, "admin"),
    "CA file and data": ({"certificate-authority-data": "<ca.crt>"}, ADMIN, {}, FAILS),
    "no CA": (NO_CA, ADMIN, {}, FAILS),
    "a CA that is no certificate": ({"certificate-authority": "token"}, ADMIN, {}, FAILS),
    "insecure": (NO_CA | {"insecure-skip-tls-verify": True}, ADMIN, {}, "admin"),
    "CA and insecure": ({"insecure-skip-tls-verify": True}, ADMIN, {}, FAILS),
    "the insecure flag clears the CA": ({}, ADMIN, {"insecure_skip_tls_verify": True}, "admin"),
    "the CA flag clears insecure": (
        NO_CA | {"insecure-skip-tls-verify": True},
        ADMIN,
        {"certificate_authority": "/ann.crt"},
        FAILS,
    ),
    "a name in the certificate": ({"tls-server-name": "kubernetes"}, ADMIN, {}, "admin"),
    "a name not in the certificate": (ELSEWHERE, ADMIN, {}, FAILS),
    "--tls-server-name wins": (ELSEWHERE, ADMIN, {"tls_server_name": "kubernetes"}, "admin"),
    "--server clears the name": (ELSEWHERE, ADMIN, {"server": "<server>"}, "admin"),
    "server with a trailing slash": ({"server": "<server>/"}, ADMIN, {}, "admin"),
    "--as": ({}, ADMIN, {"as_user": "eve"}, "eve"),
    "--as with UID and groups": (
        {},
        ADMIN,
        {"as_user": "eve", "as_uid": "7", "as_groups": ("a", "b,c")},
        "eve uid=7 group=a group=b,c",
    ),
    "impersonation in the file": (
        {},
        ADMIN | {"as": "eve", "as-groups": ["a"], "as-user-extra": {"example.com/why": ["work"]}},
        {},
        "eve group=a example.com/why=work",
    ),
    "--as-group replaces the file's": (
        {},
        ADMIN | {"as": "eve", "as-groups": ["a"]},
        {"as_groups": ("b",)},
        "eve group=b",
    ),
    "a group without a user": ({}, ADMIN, {"as_groups": ("a",)}, FAILS),
    "impersonation without the right": ({}, ANN, {"as_user": "eve"}, FAILS),
    "unknown context": ({}, ADMIN, {"context": "none"}, FAILS),
    "unknown cluster": ({}, ADMIN, {"cluster": "none"}, FAILS),
    "unknown user": ({}, ADMIN, {"user": "none"}, FAILS),
    "missing --kubeconfig": ({}, ADMIN, {"kubeconfig": "/none"}, FAILS),
    "a removed auth-provider": ({}, {"auth-provider": {"name": "gcp"}}, {}, FAILS),
}


def _filled(entries, kit):
    """Replace each `<name>` with its value, and put a path that starts with a slash into the kit's folder."""
    values = {f"<{name}>": encoded(kit.folder / name) for name in ("ann.crt", "ann.key", "ca.crt")}
    values["<wrapped>"] = base64.encodebytes((kit.folder / "ann.key").read_bytes()).decode()
    values |= {"<token>": kit.token, "<server>": kit.server, "<server>/": f"{kit.server}/"}

    def fill(value):
        if not isinstance(value, str):
            return value
        return f"{kit.folder}{value}" if value.startswith("/") else values.get(value, value)

    return {key: fill(value) for key, value in entries.items() if value is not None}


@pytest.mark.parametrize(("entry", "user", "flags", "expected"), CASES.values(), ids=CASES.keys())
async def test_one_file_and_flags(cluster, monkeypatch, kit, entry, user, flags, expected):
    entry = {"server": "<server>", "certificate-authority": "ca.crt"} | entry
    path = write(kit.folder / "config", kubeconfig(_filled(entry, kit), _filled(user, kit)))

    assert await both_are(cluster, monkeypatch, path, **_filled(flags, kit)) == (expected, expected)


async def test_certificate_flags_also_replace_data_in_the_file(sandbox, kit, tmp_path):
    """kubectl 1.34 calls this a conflict."""
    path = write(tmp_path / "config", kubeconfig(trusted(sandbox), _filled(ANN_DATA, kit)))
    flags = _filled({"client_certificate": "/bob.crt", "client_key": "/bob.key"}, kit)
    assert await vacate_is(kubeconfig=str(path), **flags) == "bob"


async def test_the_first_file_in_a_list_wins_and_paths_follow_their_own_file(cluster, monkeypatch, kit, tmp_path):
    def context(name):
        return {"name": name, "context": {"cluster": "main", "user": name}}

    def user(name, person):
        return {"name": name, "user": {"client-certificate": f"{person}.crt", "client-key": f"{person}.key"}}

    base = write(
        kit.folder / "base",
        {
            "clusters": [{"name": "main", "cluster": {"server": kit.server, "certificate-authority": "ca.crt"}}],
            "users": [user("ann", "ann"), user("bob", "bob")],
            "contexts": [context("ann"), context("bob")],
        },
    )
    ann, bob = (write(tmp_path / name, {"current-context": name}) for name in ("ann", "bob"))
    shadow = write(tmp_path / "shadow", {"users": [{"name": "ann", "user": {"token": kit.token}}]})
    half = write(tmp_path / "half", {"clusters": [{"name": "main", "cluster": {"server": kit.server}}]})
    twice = write(kit.folder / "twice", {"users": [user("ann", "ann"), user("ann", "bob")]})
    empty, broken = write(tmp_path / "empty", ""), write(tmp_path / "broken", "users: [")
    scenes = [
        ([base, ann, bob], {}, "ann"),
        ([bob, ann, base], {}, "bob"),
        ([tmp_path / "missing", "", empty, base, ann, base], {}, "ann"),
        ([base, ann], {"context": "bob"}, "bob"),
        ([base, ann], {"user": "bob"}, "bob"),
        ([shadow, base, ann], {}, "admin"),
        ([base, shadow, ann], {}, "ann"),
        ([half, base, ann], {}, FAILS),  # an entry wins whole: the second file's CA is not merged in
        ([base, ann, broken], {}, FAILS),
        ([twice, base, ann], {}, FAILS),
        ([base, ann], {"kubeconfig": str(cluster.kubeconfig)}, "admin"),
    ]
    for files, flags, expected in scenes:
        listed = ":".join(map(str, files))
        assert await both_are(cluster, monkeypatch, listed, **flags) == (expected, expected), (files, flags)


async def test_names_that_look_like_dates_or_times_are_names(cluster, monkeypatch, tmp_path):
    text = yaml.safe_dump(kubeconfig(trusted(cluster.sandbox), {"token": cluster.sandbox.token}))
    for name in ("2025-01-31", "22:30", "arn:aws:eks:eu-west-1:1:cluster/a"):
        path = write(tmp_path / "config", text.replace(": main", f": {name}"))
        assert await both_are(cluster, monkeypatch, path) == ("admin", "admin"), name


async def test_a_context_whose_user_is_missing_needs_credentials_from_a_flag(cluster, monkeypatch, tmp_path):
    path = write(tmp_path / "config", kubeconfig(trusted(cluster.sandbox), {}) | {"users": []})
    assert await both_are(cluster, monkeypatch, path, token=cluster.sandbox.token) == ("admin", "admin")
    with pytest.raises(ConfigError, match="user 'main' is not in the kubeconfig"):
        await vacate_is()


async def test_the_home_folder_is_used_only_without_the_variable(sandbox, monkeypatch, tmp_path):
    write(tmp_path / ".kube" / "config", sandbox.kubeconfig.read_text())
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ConfigError, match="no kubeconfig found"):
        await vacate_is()
    monkeypatch.delenv("KUBECONFIG")
    assert await vacate_is() == "admin"


async def test_an_oidc_user_sends_its_id_token_and_is_told_how_to_refresh_it(sandbox, tmp_path):
    def config(**settings):
        user = {"auth-provider": {"name": "oidc", "config": OIDC | settings}}
        return str(write(tmp_path / "config", kubeconfig(trusted(sandbox), user)))

    assert await vacate_is(kubeconfig=config(**{"id-token": sandbox.token})) == "admin"
    with pytest.raises(ForbiddenError, match="run any kubectl command to refresh"):
        await vacate_is(kubeconfig=config(**{"id-token": SECRET}))
    with pytest.raises(ConfigError, match="no id-token"):
        await vacate_is(kubeconfig=config())


async def test_in_a_pod_the_token_is_read_again_after_a_401_and_on_a_timer(cluster, clock, monkeypatch, tmp_path):
    accounts = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts"
    mount, client = tmp_path / "mount", cluster.client

    async def rotate(name):
        await client.request("POST", accounts, {"metadata": {"name": name}})
        reply = await client.request("POST", f"{accounts}/{name}/token", {"spec": {}})
        write(mount / "token", yaml.safe_load(reply)["status"]["token"])

    write(mount / "ca.crt", cluster.sandbox.authority.certificate.read_text())
    write(mount / "token", "expired")
    monkeypatch.setattr(loader, "SERVICE_ACCOUNT", mount)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.sandbox.port))
    async with Client(ConnectOptions()) as inside:
        with pytest.raises(ForbiddenError, match="401"):
            await who(inside)
        await rotate("first")
        assert ":first " in await who(inside)
        await rotate("second")
        await clock.skip(credentials.REREAD_SECONDS)
        assert ":second " in await who(inside)


def test_in_a_pod_a_named_kubeconfig_never_falls_back_on_the_local_cluster(tmp_path):
    pod = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "443"}
    other = str(write(tmp_path / "other", kubeconfig({"server": "https://other.example"}, {})))
    assert load_endpoint(ConnectOptions(), pod).cluster.server == "https://[::1]:443"
    for options, environ in (
        (ConnectOptions(), pod | {"KUBECONFIG": other}),
        (ConnectOptions(kubeconfig=other), pod),
        (ConnectOptions(server="https://other.example"), pod),
    ):
        endpoint = load_endpoint(options, environ)
        assert (endpoint.cluster.server, endpoint.user.token_file) == ("https://other.example", "")
    for useless in (tmp_path / "missing", write(tmp_path / "empty", "")):
        with pytest.raises(ConfigError):
            load_endpoint(ConnectOptions(), pod | {"KUBECONFIG": str(useless)})


@pytest.mark.parametrize(
    ("given", "insecure", "expected"),
    [
        ("host:6443", True, "https://host:6443"),
        ("host:8080", False, "http://host:8080"),
        ("https://host/k8s/clusters/c-1/", False, "https://host/k8s/clusters/c-1"),
        (f"https://me:{SECRET}@host", False, "https://host"),
        ("https://[::1]:6443", False, "https://[::1]:6443"),
    ],
)
def test_how_a_server_is_spelt(given, insecure, expected):
    options = ConnectOptions(server=given, insecure_skip_tls_verify=insecure)
    assert load_endpoint(options, {"KUBECONFIG": "/none"}).cluster.server == expected


BAD = {
    "line break in a token": ({}, {"token": f"{SECRET}\nX: y"}, "line break"),
    "token of the wrong type": ({}, {"token": [SECRET]}, r"users\[0\].user.token"),
    "no credentials": ({}, {}, "system:anonymous.*Give the kubeconfig's user credentials"),
    "wrong token": ({}, {"token": SECRET}, "rejected the credentials"),
    "key that is not base64": ({}, {"client-certificate-data": "YQ==", "client-key-data": SECRET}, "not base64"),
    "key that is not PEM": ({}, {"client-certificate-data": "YQ==", "client-key-data": "YQ=="}, "in PEM"),
    "token and password": ({}, {"token": SECRET, "password": SECRET}, "keep one"),
    "NUL in a path": ({}, {"tokenFile": "a\0b"}, "cannot read token file"),
    "server with a bad port": ({"server": f"https://me:{SECRET}@127.0.0.1:x"}, {}, "not a URL"),
    "server with an empty label": ({"server": "https://a..invalid"}, {}, "not a URL"),
    "server of another scheme": ({"server": "ftp://127.0.0.1"}, {}, "not a URL"),
    "bad server name": ({"tls-server-name": ".kubernetes"}, {}, "not a host name"),
    "wrong server name": ({"tls-server-name": "other.example"}, {"token": SECRET}, "cannot trust the certificate"),
    "proxy of another scheme": ({"proxy-url": f"ftp://me:{SECRET}@127.0.0.1"}, {}, "proxy-url is not a URL"),
}


@pytest.mark.parametrize(("entry", "user", "says"), BAD.values(), ids=BAD.keys())
async def test_an_error_names_the_cause_and_no_secret(sandbox, tmp_path, entry, user, says):
    path = write(tmp_path / "config", kubeconfig(trusted(sandbox, **entry), user))
    with pytest.raises(VacateError, match=says) as raised:
        await vacate_is(kubeconfig=str(path))
    assert SECRET not in repr(raised.value)
    assert raised.value.__cause__ is None


async def test_no_secret_reaches_a_log_or_a_repr(sandbox, caplog):
    caplog.set_level("DEBUG")
    options = ConnectOptions(kubeconfig=str(sandbox.kubeconfig), token=sandbox.token)
    async with Client(options) as client:
        await who(client)
    assert "selfsubjectreviews 201" in caplog.text
    assert sandbox.token not in f"{caplog.text} {options} {load_endpoint(options)}"
