import asyncio
import json
import os
from contextlib import nullcontext
from datetime import timedelta

import pytest

from tests.kube.support import FAILS, both_are, kubeconfig, script, trusted, vacate_is, who, write
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import ConfigError, ForbiddenError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions
from vacate.sandbox.stage import until

V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
SECRET = "s3cr3t-t0ken"
SOURCE = """
import json, os, sys
folder = os.path.dirname(sys.argv[0])
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
run = {"args": sys.argv[1:], "profile": os.environ.get("PROFILE"), "info": info}
with open(folder + "/runs", "a") as runs:
    print(json.dumps(run), file=runs)
with open(folder + "/reply") as reply:
    print(reply.read())
"""


class Plugin:
    """An exec plugin that prints what it is told to, and records each run."""

    def __init__(self, sandbox, folder):
        self.sandbox, self.folder = sandbox, folder
        self.program = script(folder / "plugin", SOURCE)
        write(folder / "runs", "")

    def replies(self, version=V1, **status):
        write(self.folder / "reply", json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    def certificate(self, name):
        certificate, key = self.sandbox.authority.client(name)
        return {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}

    def config(self, entry=None, **settings):
        settings = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"} | settings
        return str(write(self.folder / "config", kubeconfig(trusted(self.sandbox, **entry or {}), {"exec": settings})))

    def client(self):
        return Client(ConnectOptions(kubeconfig=self.config()))

    @property
    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]


@pytest.fixture
def plugin(sandbox, tmp_path):
    return Plugin(sandbox, tmp_path / "kube")


async def test_a_plugin_is_given_exactly_what_kubectl_gives_it(cluster, monkeypatch, plugin):
    plugin.replies(token=cluster.sandbox.token)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    for entry, more in (
        ({}, {}),
        ({}, {"provideClusterInfo": True}),
        ({"extensions": [extension], "tls-server-name": "kubernetes"}, {"provideClusterInfo": True}),
    ):
        path = plugin.config(entry, args=["get token", "$HOME"], env=[{"name": "PROFILE", "value": "p"}], **more)
        assert await both_are(cluster, monkeypatch, path) == ("admin", "admin")
        theirs, ours = plugin.runs[-2:]
        assert ours == theirs
    assert (ours["args"], ours["profile"]) == (["get token", "$HOME"], "p")


async def test_plugins_succeed_and_fail_as_with_kubectl(cluster, monkeypatch, plugin):
    token, ann = {"token": cluster.sandbox.token}, plugin.certificate("ann")
    monkeypatch.setenv("PATH", f"{plugin.folder}:{os.environ['PATH']}")
    scenes = {
        "v1beta1 needs no mode": ({"apiVersion": BETA, "interactiveMode": None}, BETA, token, "admin"),
        "v1 needs a mode": ({"interactiveMode": None}, V1, token, FAILS),
        "a command on PATH": ({"command": "plugin"}, V1, token, "admin"),
        "a certificate": ({}, V1, ann, "ann"),
        "a certificate without its key": ({}, V1, ann | {"clientKeyData": ""}, FAILS),
        "an empty status": ({}, V1, {}, FAILS),
        "a reply of another version": ({}, BETA, token, FAILS),
        "a version that is gone": ({"apiVersion": f"{V1}alpha1"}, f"{V1}alpha1", token, FAILS),
        "no terminal, but one is needed": ({"interactiveMode": "Always"}, V1, token, FAILS),
        "no terminal, and none is needed": ({"interactiveMode": "IfAvailable"}, V1, token, "admin"),
        "an expiry with an offset": ({}, V1, token | {"expirationTimestamp": "2999-01-01T00:00:00.5+02:00"}, "admin"),
    }
    for name, (settings, version, status, expected) in scenes.items():
        plugin.replies(version, **status)
        assert await both_are(cluster, monkeypatch, plugin.config(**settings)) == (expected, expected), name

    before = len(plugin.runs)
    assert await both_are(cluster, monkeypatch, plugin.config(), **token) == ("admin", "admin")
    assert len(plugin.runs) == before, "--token suppresses the plugin"


async def test_one_run_serves_every_request_until_it_expires(sandbox, plugin):
    plugin.replies(**plugin.certificate("ann"), expirationTimestamp=timestamp(utcnow() - timedelta(seconds=1)))
    async with plugin.client() as client:
        assert await who(client) == "ann"
        plugin.replies(**plugin.certificate("bob"), expirationTimestamp=timestamp(utcnow() + timedelta(hours=1)))
        # Ann's connection is still open, and must not be used for Bob.
        assert set(await asyncio.gather(*(who(client) for _ in range(30)))) == {"bob"}
    assert len(plugin.runs) == 2


async def test_a_401_runs_the_plugin_again_but_not_for_ever(sandbox, plugin):
    plugin.replies(token=SECRET)
    async with plugin.client() as client:
        with pytest.raises(ForbiddenError, match="rejected the credentials"):
            await who(client)
        assert len(plugin.runs) == 2
        plugin.replies(token=sandbox.token)
        assert await who(client) == "admin"


async def test_requests_that_wait_for_a_failing_plugin_do_not_each_run_it(sandbox, plugin):
    async with plugin.client() as client:
        errors = await asyncio.gather(*(who(client) for _ in range(10)), return_exceptions=True)
        assert all("exited with status 1" in str(error) for error in errors)
        assert len(plugin.runs) == 1
        plugin.replies(token=sandbox.token)
        assert await who(client) == "admin"


@pytest.mark.parametrize("output", [SECRET, f'{{"status": {{"token": "{SECRET}"', f'{{"status": "{SECRET}"}}', ""])
async def test_bad_output_is_not_repeated(plugin, output):
    write(plugin.folder / "reply", output)
    with pytest.raises(ConfigError, match="printed no valid ExecCredential") as raised:
        await vacate_is(kubeconfig=plugin.config())
    assert SECRET not in str(raised.value)


async def test_a_missing_plugin_shows_its_install_hint(plugin):
    with pytest.raises(ConfigError, match=r"cannot run .*/none: No such file or directory. Get it\b"):
        await vacate_is(kubeconfig=plugin.config(command="./none", installHint="Get it\nfrom your cloud"))


async def test_cancelling_a_request_ends_a_plugin_that_hangs(plugin):
    noted = plugin.folder / "pid"
    script(plugin.program, f"import os, time\nopen({str(noted)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)")
    request = asyncio.create_task(vacate_is(kubeconfig=plugin.config()))

    async def started():
        return noted.exists() and noted.read_text()

    pid = int(await until(started, "the plugin to start"))
    request.cancel()
    await asyncio.wait([request])
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def allowing(*entries):
    return {"credentialPluginPolicy": "Allowlist", "credentialPluginAllowlist": list(entries)}


POLICIES = {
    "none": ({}, ""),
    "AllowAll": ({"credentialPluginPolicy": "AllowAll"}, ""),
    "DenyAll": ({"credentialPluginPolicy": "DenyAll"}, "is DenyAll"),
    "a misspelt policy": ({"credentialPluginPolicy": "denyall"}, "credentialPluginPolicy"),
    "listed by a name on PATH": (allowing({"command": "sh"}, {"command": "plugin"}), ""),
    "listed by its path, in the older field": (allowing({"name": "FOLDER/plugin"}), ""),
    "another is listed": (allowing({"command": "sh"}), "add it to credentialPluginAllowlist"),
    "a namesake is listed": (allowing({"command": "/elsewhere/plugin"}), "add it to credentialPluginAllowlist"),
    "an empty list": (allowing(), "has no entry"),
    "an empty entry": (allowing({}), "must give one command"),
    "a path that is not normalised": (allowing({"command": "FOLDER/./plugin"}), "must be written as"),
    "a list under no policy": ({"credentialPluginAllowlist": [{"command": "plugin"}]}, "needs credentialPluginPolicy"),
}


@pytest.mark.parametrize(("policy", "refusal"), POLICIES.values(), ids=POLICIES.keys())
async def test_a_kuberc_says_which_plugins_may_run(plugin, monkeypatch, policy, refusal):
    plugin.replies(token=plugin.sandbox.token)
    monkeypatch.setenv("PATH", f"{plugin.folder}:{os.environ['PATH']}")
    kuberc = write(plugin.folder / "kuberc", json.dumps(policy).replace("FOLDER", str(plugin.folder)))
    monkeypatch.setenv("KUBERC", str(kuberc))
    with pytest.raises(ConfigError, match=refusal) if refusal else nullcontext():
        assert await vacate_is(kubeconfig=plugin.config()) == "admin"
    assert len(plugin.runs) == (not refusal)


async def test_the_allowed_plugin_runs_and_not_a_namesake_on_the_kubeconfigs_path(plugin, monkeypatch, tmp_path):
    plugin.replies(token=plugin.sandbox.token)
    namesake = Plugin(plugin.sandbox, tmp_path / "other")
    monkeypatch.setenv("PATH", str(plugin.folder))
    config = plugin.config(command="plugin", env=[{"name": "PATH", "value": str(namesake.folder)}])
    kuberc = write(tmp_path / "kuberc", allowing({"command": "plugin"}))
    assert (await vacate_is(kubeconfig=config, kuberc=str(kuberc)), namesake.runs) == ("admin", [])


async def test_the_policy_holds_for_every_command_and_the_library(cluster, plugin, monkeypatch):
    plugin.replies(token=plugin.sandbox.token)
    kuberc = write(cluster.home / "deny", {"credentialPluginPolicy": "DenyAll"})
    refused = await cluster.vacate("--kuberc", kuberc, "status", kubeconfig=plugin.config())
    assert refused.status == 1 and "is DenyAll" in refused.err

    monkeypatch.setenv("HOME", str(cluster.home))
    write(cluster.home / ".kube" / "kuberc", kuberc.read_text())
    with pytest.raises(ConfigError, match="is DenyAll"):
        async with cluster.connect(plugin.config()) as connected:
            await connected.cordon("a")
    assert plugin.runs == []

    monkeypatch.setenv("KUBERC", "off")
    assert await vacate_is(kubeconfig=plugin.config()) == "admin"
    with pytest.raises(ConfigError, match="exclude each other"):
        await vacate_is(kubeconfig=plugin.config(), kuberc=str(kuberc))
