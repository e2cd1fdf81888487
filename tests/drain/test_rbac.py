"""A drain with few rights, and on servers with another eviction API."""

import json

import pytest
from aiohttp import web

from tests.support.drains import KUBECTL_RIGHTS, drain, draining, guarded, names_on, untouched_on
from vacate.errors import DrainError, ForbiddenError
from vacate.sandbox import manifests as m


async def test_kubectls_rights_are_enough_even_under_a_budget(cluster):
    await cluster.add_nodes("a")
    await cluster.add(m.deployment("web", 2), m.budget("web", maxUnavailable=1), m.daemon_set("agent"), running=3)
    kubeconfig = await cluster.user(*KUBECTL_RIGHTS)

    async with draining(cluster, "a", ignore_daemonsets=True, kubeconfig=kubeconfig) as run:
        await run.until("waiting", code="BudgetExhausted", saying="budget web")
        await cluster.add_nodes("b")
        result = await run.result()

    assert len(result.removed) == 2
    assert [pod.labels["app"] for pod in await cluster.pods("a")] == ["agent"]


async def test_an_uncordon_is_noticed_without_the_right_to_watch(cluster):
    await cluster.add_nodes("a")
    await cluster.add(*guarded("db"), running=1)

    async with draining(cluster, "a", force=True, kubeconfig=await cluster.user(*KUBECTL_RIGHTS)) as run:
        await run.until("waiting", "db")
        await cluster.patch_node("a", {"spec": {"unschedulable": None}})
        with pytest.raises(DrainError, match="uncordoned"):
            await run.result()


def without(resource, verb):
    rights = [(g, r, [v for v in verbs.split() if (r, v) != (resource, verb)]) for g, r, verbs in KUBECTL_RIGHTS]
    return [(group, name, " ".join(verbs)) for group, name, verbs in rights if verbs]


@pytest.mark.parametrize(
    ("resource", "verb", "cordoned"),
    [("nodes", "patch", False), ("pods", "list", True), ("daemonsets", "get", True), ("pods/eviction", "create", True)],
)
async def test_a_missing_right_is_named_with_its_user_and_nothing_is_evicted(cluster, resource, verb, cordoned):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("web", "a"), m.daemon_set("agent"), running=2)
    kubeconfig = await cluster.user(*without(resource, verb), name=cluster.namespace)

    with pytest.raises(ForbiddenError, match=f'User "{cluster.namespace}" cannot {verb} resource "{resource}"'):
        await drain(cluster, "a", force=True, ignore_daemonsets=True, kubeconfig=kubeconfig)

    assert "web" in await untouched_on(cluster, "a")
    assert (await cluster.node("a")).cordoned == cordoned


async def test_rights_that_kubectl_would_not_use_this_time_are_not_needed(cluster):
    await cluster.add_nodes("a", unschedulable=True)
    await cluster.add(m.pod("web", "a"), m.daemon_set("agent"), running=2)
    kubeconfig = await cluster.user(("", "nodes", "get"), ("", "pods", "list"), ("", "pods/eviction", "create"))

    result = await drain(cluster, "a", force=True, pod_selector="app=web", kubeconfig=kubeconfig)

    assert result.removed == (f"{cluster.namespace}/web",)


async def test_one_refused_cordon_evicts_nothing_anywhere(cluster, proxy):
    await cluster.add_nodes("a", "b")
    await cluster.add(m.pod("web", "a"), running=1)

    async def refuse_b(call):
        if call.method == "PATCH" and call.path.endswith("/b"):
            return web.json_response({"message": 'User "x" cannot patch resource "nodes"'}, status=403)
        return None

    proxy.fault = refuse_b
    async with draining(cluster, "a", "b", force=True, kubeconfig=proxy.kubeconfig) as run:
        with pytest.raises(ForbiddenError):
            await run.outcomes()

    assert [(event.type, event.node) for event in run.events] == [("cordoned", "a")]
    assert not proxy.evictions


def advertise(version):
    """Make discovery show this version of the eviction API, or none."""

    async def fault(call):
        if call.path != "/api/v1":
            return None
        async with call.upstream() as reply:
            found = json.loads(await reply.read())
        others = [item for item in found["resources"] if item["name"] != "pods/eviction"]
        eviction = [{"name": "pods/eviction", "group": "policy", "version": version}] if version else []
        return web.json_response(found | {"resources": others + eviction})

    return fault


async def test_the_eviction_version_comes_from_discovery(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("web", "a"), running=1)
    proxy.fault = advertise("v1beta1")

    await drain(cluster, "a", force=True, kubeconfig=proxy.kubeconfig)

    assert [(call.json["apiVersion"], call.status) for call in proxy.evictions] == [("policy/v1beta1", 201)]


async def test_pods_are_deleted_where_the_server_has_no_eviction(cluster, proxy):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("web", "a"), running=1)
    proxy.fault = advertise(None)

    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        await run.result()

    assert run.seen("deleted", "web") and not proxy.evictions
    assert await names_on(cluster, "a") == []


@pytest.mark.parametrize("broken", ["/api/v1", "/eviction"])
async def test_a_404_from_a_gateway_means_neither_no_eviction_api_nor_a_pod_gone(cluster, proxy, broken):
    await cluster.add_nodes("a")
    await cluster.add(m.pod("web", "a"), running=1)

    async def not_found(call):
        status = {"reason": "NotFound", "message": "the server could not find the requested resource"}
        return web.json_response(status, status=404) if call.path.endswith(broken) else None

    proxy.fault = not_found
    async with draining(cluster, "a", force=True, kubeconfig=proxy.kubeconfig) as run:
        assert "could not find" in str((await run.outcomes())["a"])

    assert await untouched_on(cluster, "a") == ["web"]


OPTIONAL_READS = {
    "uncordon looks for surges": ("uncordon a", "/pods"),
    "drain watches PDBs": ("drain a --force", "/poddisruptionbudgets"),
    "plan reads PDBs": ("plan a --force", "/poddisruptionbudgets"),
    "the report follows replicas": ("drain a --force --report report.json", "/deployments"),
}


@pytest.mark.parametrize(("line", "path"), OPTIONAL_READS.values(), ids=OPTIONAL_READS.keys())
async def test_lapsed_credentials_are_not_taken_for_a_missing_optional_permission(cluster, proxy, tmp_path, line, path):
    await cluster.add_nodes("a", unschedulable=True)
    await cluster.add(m.pod("web", "a"), running=1)

    async def lapse(call):
        return web.json_response({"kind": "Status", "code": 401}, status=401) if call.path.endswith(path) else None

    proxy.fault = lapse
    result = await cluster.vacate(*line.split(), kubeconfig=proxy.kubeconfig, cwd=tmp_path)

    assert result.status == 1
    assert "rejected the credentials (401)" in result.err
    assert await untouched_on(cluster, "a") == ["web"]


async def test_a_missing_permission_has_the_code_forbidden(cluster):
    await cluster.add_nodes("a")

    result = await cluster.vacate("drain", "a", "-o", "json", kubeconfig=await cluster.user(*without("pods", "list")))

    assert json.loads(result.out.splitlines()[-1])["code"] == "Forbidden"
