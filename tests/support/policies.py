"""Admission that keeps refusing: a policy that denies cordons, a webhook that nothing serves, and a quota."""

from vacate.errors import ApiError
from vacate.kube.kinds import NODES, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.plane import free_ports
from vacate.sandbox.stage import until

_API = "admissionregistration.k8s.io/v1"
_RULE = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
DEAD_WEBHOOK = "dead.example.com"
PATIENCE = 200  # seconds
_CORDON = {"unschedulable": True}


async def deny_cordons(cluster, node):
    await _deny(cluster, node, "has(object.spec.unschedulable)", "this node must stay schedulable", _CORDON)


async def deny_steering(cluster, node):
    steers = "has(object.spec.taints) && object.spec.taints.exists(t, t.effect == 'PreferNoSchedule')"
    await _deny(
        cluster, node, steers, "taints are managed elsewhere", {"taints": [{"key": "a", "effect": "PreferNoSchedule"}]}
    )


async def _deny(cluster, node, expression, message, example):
    name = f"{cluster.namespace}-{node}"
    validations = [{"expression": f"!({expression})", "message": message}]
    spec = {"matchConstraints": {"resourceRules": [_RULE], "objectSelector": _only(node)}, "validations": validations}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    await cluster.add_global(
        m.manifest(_API, "ValidatingAdmissionPolicy", name, spec=spec),
        m.manifest(_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    )
    await _until_refused(cluster, node, example)


async def add_dead_webhook(cluster, node):
    (port,) = free_ports(1)
    webhook = {
        "name": DEAD_WEBHOOK,
        "clientConfig": {"url": f"https://127.0.0.1:{port}/"},
        "rules": [_RULE],
        "objectSelector": _only(node),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    name = f"{cluster.namespace}-{node}"
    await cluster.add_global(m.manifest(_API, "ValidatingWebhookConfiguration", name, webhooks=[webhook]))
    await _until_refused(cluster, node)


def _only(node):
    return {"matchLabels": {"kubernetes.io/hostname": node}}


async def _until_refused(cluster, node, spec=_CORDON):
    patch, style = {"spec": spec}, "application/merge-patch+json"
    await until_refused(lambda query: cluster.client.send("PATCH", NODES.path(name=node), patch, query, style))


async def add_quota(cluster, hard, refusal="exceeded quota"):
    """One that refuses the next pod."""
    await cluster.add(m.manifest("v1", "ResourceQuota", "quota", spec={"hard": hard}))
    await until_pod_refused(cluster, refusal, m.pod("probe"))


async def until_pod_refused(cluster, words, body, subpath=""):
    path = PODS.path(cluster.namespace) + subpath
    await until_refused(lambda query: cluster.client.send("POST", path, body, query), words)


async def until_refused(send, words=""):
    """Admission reads caches, so repeat a dry run until it is refused with these words."""

    async def refused():
        try:
            await send({"dryRun": "All"})
        except ApiError as error:
            return words in str(error)

    await until(refused, f"a refusal with {words!r}", PATIENCE)
