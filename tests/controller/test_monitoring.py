"""The dashboard and the alerts, against a real Prometheus that scrapes a real rollout."""

import json
import re
from datetime import timedelta

import yaml

from tests.support.actions import Actions, steps
from tests.support.controller import CHART, add_pool, chart, request, start_controller
from tests.support.prometheus import Prometheus
from tests.support.triggers import add_rule, until_rule
from vacate.api.rule import RULES
from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.errors import VacateError
from vacate.kube.kinds import PDBS, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox import stage

ALERT_FILE = CHART.parent / "alerts.yaml"  # where the manual has always had it
ALERTS = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERT_FILE.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((CHART / "dashboard.json").read_text())


def as_grafana_sends(query):
    return query.replace("$rule", ".*").replace("$__rate_interval", "4s").replace("$__range", "1h")


PANELS = {
    panel["title"]: [as_grafana_sends(target["expr"]) for target in panel["targets"]]
    for panel in DASHBOARD["panels"]
    if panel["type"] != "row"
}


def in_seconds(query):
    """An alert that counts hours, days or several failures, scaled to a scene of a few seconds."""
    query = query if "increase(" in query else re.sub(r"\[\d+[mh]\]", "[3s]", query)
    return query.replace("> 86400", "> 0").replace(">= 3", "> 0")


async def until_it_shows(prometheus, panels):
    """The values of all the queries of each of these panels."""
    shown = {}

    async def agrees():
        for title in panels:
            shown[title] = {key: n for query in PANELS[title] for key, n in (await prometheus.now(query)).items()}
        return shown == panels

    try:
        await stage.until(agrees, "the dashboard")
    except VacateError:
        assert shown == panels


async def until_all_have_answered(prometheus, queries):
    async def answered():
        queries[:] = [query for query in queries if not await prometheus.ever(query)]
        return not queries

    try:
        await stage.until(answered, "every query to have a result")
    except VacateError:
        assert queries == []


async def test_the_dashboard_and_the_alerts_follow_a_rollout(controlled):
    cluster, actions, client = controlled, Actions(controlled), controlled.client
    config = actions.config("update")
    config["actions"]["update"]["command"] = ["sh", "-c", 'test "$0" = a', "{node}"]
    controller = await start_controller(cluster, config=config, wait=False)
    prometheus = await Prometheus.start(cluster, controller.url.removeprefix("http://"), ALERT_FILE)

    # Node a finishes, and a PDB holds up the next, on which the update will fail.
    for pool, nodes, limit in (("fleet", "abcd", 1), ("full", "ef", 1), ("batch", "ghi", 3)):
        await cluster.add_nodes(*nodes, labels={"pool": pool})
        await add_pool(cluster, pool, nodeSelector={"matchLabels": {"pool": pool}}, maxUnavailable=limit)
    await cluster.patch_node("e", {"spec": {"unschedulable": True}})
    job = m.job("train", nodeSelector={"kubernetes.io/hostname": "g"})
    job["spec"]["backoffLimit"] = 0
    busy = m.pod("busy", "h", annotations={"vacate.dev/not-before": "2999-01-01T00:00:00Z"})
    web = [m.deployment(node, labels={"tier": "web"}, affinity=m.prefer(node)) for node in "bcd"]
    budget = m.budget("web", selector={"matchLabels": {"tier": "web"}}, maxUnavailable=0)
    await cluster.add(job, busy, *web, budget, m.pod("bare", "i"), running=6)
    (trainer,) = await cluster.pods("g")
    started = {"status": {"startTime": timestamp(utcnow() - timedelta(hours=1))}}
    await client.patch(PODS, trainer.name, started, cluster.namespace, subresource="status")
    await until_it_shows(prometheus, {"Leaders": {"": 1}, "Done": {}, "Waits": {}, "Emergency stop": {"": 0}})
    assert [name for name, query in ALERTS.items() if await prometheus.now(in_seconds(query))] == []

    selector, template = {"matchLabels": {"pool": "fleet"}}, {"steps": steps("update", retries=0)}
    await add_rule(cluster, "os", {"rollout": {"version": "2"}}, nodeSelector=selector, template=template)
    await request(cluster, "behind-a-cordon", "f")
    await request(cluster, "postponed", "h", drain={"force": True})
    await request(cluster, "repair", "g", **{"class": "Repair"})
    await request(cluster, "refused", "i", drain={"maxAttempts": 1, "timeout": "1s", "onFailure": "Hold"})
    waits = {"Draining os": 1, "PoolFull os": 2, "PoolFull": 1, "Postponed": 1, "Held": 1, "Failed": 1}
    await until_it_shows(
        prometheus,
        {"Done": {"os 2": 0.25}, "Nodes left": {"os": 3}, "Waits": waits, "Postponed nodes": {"": 1}},
    )

    async def expected_end():
        end = (await client.get(RULES, "os")).status.rollout.expected_end
        return end and await prometheus.now(*PANELS["Expected end"]) == {"os": end.timestamp() * 1000} and end

    end = await stage.until(expected_end, "the status and the dashboard to agree")
    assert abs(end - utcnow()) < timedelta(minutes=10)
    lost = await prometheus.now("sum by (__name__) ({__name__=~'vacate_(failed_jobs|lost_pod_seconds)_total'})")
    assert lost["vacate_failed_jobs_total"] == 1 and lost["vacate_lost_pod_seconds_total"] >= 3600
    waiting = ("VacateRolloutStalled", "VacateBlockedByBudget", "VacatePoolFullOfOtherOutages")
    await until_all_have_answered(prometheus, [in_seconds(ALERTS[name]) for name in waiting])

    await client.delete(PDBS, "web", cluster.namespace)
    await until_rule(cluster, "os", "Halted")
    await add_pool(cluster, "broken", nodeSelector={"matchLabels": {"pool": "none"}}, maxUnavailable=1, gate="missing")
    await add_rule(cluster, "next", {"rollout": {"version": "3"}}, template={"suspend": True})
    assert (await cluster.vacate("pause", "--all", "--now")).status == 0
    await until_it_shows(
        prometheus,
        {
            "Done": {"os 2": 0.25, "next 3": 0},
            "Failed nodes": {"os": 1, "next": 0},
            "Expected end": {},
            "Rules with a problem": {"Halted os": 0},
            "Emergency stop": {"": 1},
        },
    )
    queries = [query for panel in PANELS.values() for query in panel]
    await until_all_have_answered(prometheus, [*queries, *map(in_seconds, ALERTS.values())])
    (variable,) = (item["query"] for item in DASHBOARD["templating"]["list"] if item["type"] == "query")
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert await prometheus.get(f"label/{label}/values", **{"match[]": series}) == ["next", "os"]
    (group,) = (await prometheus.get("rules"))["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(ALERTS, "ok")
    assert "Error expanding" not in json.dumps(group)

    await client.delete(RULES, "os")
    await until_it_shows(prometheus, {"Done": {"next 3": 0}, "Rules with a problem": {}})


async def test_the_chart_hands_both_to_the_operators(cluster):
    parts = {
        name: {"enabled": True, "labels": {"release": 1}} for name in ("serviceMonitor", "prometheusRule", "dashboard")
    }
    for tls in ("", "certificate"):
        rendered = await chart(cluster, {"monitoring": parts, "tls": {"secret": tls}})
        objects = {item["kind"]: item for item in rendered if item["metadata"].get("labels", {}).get("release") == "1"}
        (service,) = (item for item in rendered if item["kind"] == "Service")
        monitor = objects["ServiceMonitor"]["spec"]
        (endpoint,) = monitor["endpoints"]
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert endpoint["port"] == endpoint.get("scheme", "http") == service["spec"]["ports"][0]["name"]
    assert endpoint["tlsConfig"]["serverName"] == "vacate.vacate-system.svc"
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(ALERT_FILE.read_text())
    assert json.loads(objects["ConfigMap"]["data"]["vacate.json"]) == DASHBOARD
    assert objects["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
