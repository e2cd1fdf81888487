"""kuberc, warnings and impersonation, beside kubectl where it has them."""

import base64
import signal
import subprocess

import pytest

from tests.support.drains import HANGS, KUBECTL_RIGHTS
from vacate.errors import ConfigError
from vacate.kube.kubeconfig import ClusterEntry
from vacate.kube.tls import tls_context
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until

KUBERC = """\
apiVersion: kubectl.config.k8s.io/v1beta1
kind: Preference
defaults:
- {command: drain, options: [{name: force, default: "true"}, {name: dry-run, default: client}]}
- {command: delete, options: [{name: interactive, default: "true"}]}
"""


async def test_a_kuberc_gives_defaults_as_it_does_to_kubectl(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("bare", "a"), running=1)
    (cluster.home / ".kube").mkdir()
    (cluster.home / ".kube" / "kuberc").write_text(KUBERC)
    for flags, env, status in (
        ([], {}, 0),
        (["--force=false"], {}, 1),
        (["--dry-run"], {"KUBERC": "off"}, 1),
        (["--kuberc", "absent", "--force", "--dry-run"], {}, 1),
    ):
        results = [await tool("drain", "a", *flags, env=env) for tool in (cluster.kubectl, cluster.vacate)]
        assert [result.status for result in results] == [status, status], flags
    assert not (await cluster.node("a")).cordoned


async def test_the_servers_warnings_are_shown_as_kubectl_shows_them(cluster):
    await cluster.add_nodes("a", "b")
    api, name = "admissionregistration.k8s.io/v1", cluster.namespace
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": 'a "b"'}]}
    await cluster.add_global(
        m.manifest(api, "ValidatingAdmissionPolicy", name, spec=spec),
        m.manifest(
            api, "ValidatingAdmissionPolicyBinding", name, spec={"policyName": name, "validationActions": ["Warn"]}
        ),
    )
    command = ("cordon", "a", "b", "--dry-run=server")

    async def warns():
        return (await cluster.kubectl(*command)).err

    await until(warns, "the policy to be in force")
    for flags in ([], ["--warnings-as-errors"]):
        theirs, ours = await cluster.kubectl(*command, *flags), await cluster.vacate(*command, *flags)
        assert (ours.status, ours.err) == (theirs.status, theirs.err)


async def test_extras_are_impersonated(cluster, proxy):
    extras = ("--as-user-extra=example.com/team=a=b", "--as-user-extra", "example.com/team=c")
    await cluster.vacate("cordon", "a", "--as=someone", *extras, kubeconfig=proxy.kubeconfig)
    assert proxy.calls[0].request.headers.getall("Impersonate-Extra-example.com%2Fteam") == ["a=b", "c"]
    assert "KEY=VALUE" in (await cluster.vacate("cordon", "a", "--as=someone", "--as-user-extra=x")).err


async def test_a_client_key_that_cannot_be_used_is_refused_with_its_cause(sandbox, tmp_path):
    def pair(bits):
        request = (
            "req",
            "-x509",
            "-nodes",
            "-subj",
            "/CN=x",
            "-newkey",
            f"rsa:{bits}",
            "-keyout",
            "key",
            "-out",
            "crt",
        )
        subprocess.run([sandbox.program("openssl"), *request], cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "crt").read_bytes(), (tmp_path / "key").read_bytes()

    (certificate, key), (_, other), cluster = pair(2048), pair(2048), ClusterEntry(insecure_skip_tls_verify=True)
    tls_context(cluster, certificate + key)
    for identity, cause in (
        (b"".join(pair(1024)), "too short"),
        (certificate + other, "not a matching pair"),
        (certificate + key.replace(b"PRIVATE KEY", b"EC PRIVATE KEY").replace(b"MII", b"AAA", 1), "label"),
        (certificate + base64.b64encode(key), "in PEM"),
    ):
        with pytest.raises(ConfigError, match=cause):
            tls_context(cluster, identity)


async def test_a_drain_reports_node_conditions_if_asked(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("slow", "a", annotations=HANGS), running=1)
    drain = ("drain", "a", "--force", "--report-node-conditions")

    async def conditions():
        found = {item.type: item for item in (await cluster.node("a")).status.conditions}
        assert found.pop("Ready").status == "True"
        return {kind for kind, item in found.items() if item.status == "True"}, {item.reason for item in found.values()}

    assert (await cluster.vacate(*drain, "--dry-run=server")).status == 0
    assert await conditions() == (set(), set())
    running = await cluster.start(*drain)
    await running.until_says("evicting pod")
    assert await conditions() == ({"DrainInProgress"}, {"KubectlDrainStarted"})
    running.signal(signal.SIGINT)
    assert (await running.result()).status == 130
    assert await conditions() == (set(), {"KubectlDrainInterrupted"})
    assert (await cluster.vacate(*drain, "--force=false")).status == 1
    assert await conditions() == (set(), {"KubectlDrainFailed"})
    assert (await cluster.vacate(*drain, "--grace-period=0")).status == 0
    assert await conditions() == ({"Drained"}, {"KubectlDrainCompleted"})

    refused = await cluster.vacate(*drain, kubeconfig=await cluster.user(*KUBECTL_RIGHTS))
    assert refused.status == 0 and "could not set the conditions of a" in refused.err
    assert (await cluster.vacate("uncordon", "a", env={"KUBECTL_DRAIN_NODE_CONDITIONS": "true"})).status == 0
    assert await conditions() == (set(), {"KubectlUncordoned"})
