import re

import pytest

from tests.planning.snapshots import (
    HOST,
    ZONE,
    Builder,
    asking,
    container,
    dead,
    finding,
    listening,
    mounting,
    near,
    node_terms,
    requiring,
    shunning,
    spread,
)
from vacate.errors import VacateError
from vacate.kube.quantities import thousandths
from vacate.sandbox import manifests as m

REGION = "topology.kubernetes.io/region"
GPU_TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
SIDECAR = container({"cpu": "1"}, restartPolicy="Always")


def other(**options):
    return Builder(m.node("a"), m.node("b", **options))


def two_cpus():
    return other(allocatable={"cpu": "2"})


def zoned(zones):
    return Builder(*(m.node(name, {ZONE: zone}) for name, zone in zip("abcd", zones, strict=False)))


def with_zone_volume(zone, **volume):
    return zoned("x" + zone).run("web", "a", volumes=mounting("data")).volume("data", **volume)


def with_region_volume(**labels):
    return other(labels=labels).run("web", "a", volumes=mounting("data")).volume("data", labels={REGION: "north"})


def attaching(limit, driver="ebs"):
    builder = Builder().run("web", "a", volumes=mounting("data")).volume("data", csi={"driver": "ebs"})
    builder.run("db", "bb", volumes=mounting("shared")).volume("shared", name="other", csi={"driver": "ebs"})
    return builder.attach_limit("b", driver, limit)


def tolerating(operator, value, taint):
    toleration = {"key": "sla", "operator": operator, "value": value}
    return other(taints=[GPU_TAINT | {"key": "sla", "value": taint}]).run("web", "a", tolerations=[toleration])


def deleting_claim(kind):
    deleted = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
    return Builder().run("web", "a", kind, volumes=mounting("data-web-0")).volume("data-web-0", meta=deleted)


# What rules out the nodes other than the drained one, or None if `web` fits.
CASES = {
    "exactly enough cpu": (two_cpus().run("web", "a", containers=asking(cpu="2")), None),
    "a millicore short": (two_cpus().run("web", "a", containers=asking(cpu="2001m")), "not enough cpu"),
    "containers add up": (two_cpus().run("web", "a", containers=asking(cpu="1100m") * 2), "not enough cpu"),
    "replacements add up": (two_cpus().run("web", "aaa", containers=asking(cpu="1")), "not enough cpu"),
    "a resident takes its share": (
        two_cpus().run("web", "a", containers=asking(cpu="2")).run("db", "b", containers=asking(cpu="1")),
        "not enough cpu",
    ),
    "a finished resident takes none": (
        two_cpus()
        .run("web", "a", containers=asking(cpu="2"))
        .run("db", "b", phase="Succeeded", containers=asking(cpu="1")),
        None,
    ),
    "memory in other units": (
        other(allocatable={"memory": "1G"}).run("web", "a", containers=asking(memory="1Gi")),
        "not enough memory",
    ),
    "init containers run one at a time": (
        two_cpus().run("web", "a", containers=asking(cpu="2"), initContainers=asking(cpu="2") * 2),
        None,
    ),
    "a large init container": (two_cpus().run("web", "a", initContainers=asking(cpu="3")), "not enough cpu"),
    "a sidecar runs beside the containers": (
        two_cpus().run("web", "a", containers=asking(cpu="2"), initContainers=[SIDECAR]),
        "not enough cpu",
    ),
    "a sidecar runs beside a later init container": (
        two_cpus().run("web", "a", initContainers=[SIDECAR, *asking(cpu="2")]),
        "not enough cpu",
    ),
    "but not beside an earlier one": (two_cpus().run("web", "a", initContainers=[*asking(cpu="2"), SIDECAR]), None),
    "overhead": (two_cpus().run("web", "a", containers=asking(cpu="2"), overhead={"cpu": "1m"}), "not enough cpu"),
    "pod-level requests": (two_cpus().run("web", "a", resources={"requests": {"cpu": "3"}}), "not enough cpu"),
    "an extended resource that is absent": (
        Builder().run("web", "a", containers=[container({"example.com/gpu": "1"})]),
        "not enough example.com/gpu",
    ),
    "a request of zero on an overfull node": (
        two_cpus().run("web", "a", containers=asking(cpu="0")).run("db", "b", containers=asking(cpu="3")),
        None,
    ),
    "pod count": (other(allocatable={"pods": "1"}).run("web", "ab"), "too many pods"),
    "a taint": (other(taints=[GPU_TAINT]).run("web", "a"), "taint gpu"),
    "a tolerated taint": (other(taints=[GPU_TAINT]).run("web", "a", tolerations=[GPU_TAINT]), None),
    "a soft taint": (other(taints=[GPU_TAINT | {"effect": "PreferNoSchedule"}]).run("web", "a"), None),
    "cordoned already": (other(unschedulable=True).run("web", "a"), "cordoned"),
    "a dead node": (Builder(m.node("a"), dead(m.node("b"))).run("web", "a"), "not Ready"),
    "node selector": (Builder().run("web", "a", nodeSelector={"disk": "ssd"}), "node selector disk=ssd"),
    "node selector met": (other(labels={"disk": "ssd"}).run("web", "a", nodeSelector={"disk": "ssd"}), None),
    "node affinity": (Builder().run("web", "a", affinity=requiring(HOST, "In", "a")), "node affinity"),
    "NotIn passes a node without the label": (Builder().run("web", "a", affinity=requiring("x", "NotIn", "y")), None),
    "Gt": (other(labels={"gen": "3"}).run("web", "a", affinity=requiring("gen", "Gt", "3")), "node affinity"),
    "affinity by field": (
        Builder().run("web", "a", affinity=requiring("metadata.name", "NotIn", "b", field="matchFields")),
        "node affinity",
    ),
    "a preference rules nothing out": (Builder().run("web", "a", affinity=m.prefer("a")), None),
    "anti-affinity": (Builder().run("web", "ab", affinity=shunning("web")), f"pod anti-affinity on {HOST}"),
    "the old pod frees its zone": (zoned("xx").run("web", "a", affinity=shunning("web", ZONE)), None),
    "anti-affinity to a missing label": (Builder().run("web", "ab", affinity=shunning("web", ZONE)), None),
    "a resident's anti-affinity": (
        Builder().run("web", "a").run("db", "b", affinity=shunning("web")),
        f"another pod's anti-affinity on {HOST}",
    ),
    "anti-affinity keeps to its namespace": (
        Builder().run("web", "a", affinity=shunning("db")).run("db", "b", meta={"namespace": "far"}),
        None,
    ),
    "unless it selects others": (
        Builder()
        .run("web", "a", affinity=shunning("db", namespaceSelector={"matchLabels": {"team": "x"}}))
        .run("db", "b", meta={"namespace": "far"})
        .namespace("far", team="x"),
        f"pod anti-affinity on {HOST}",
    ),
    "the cordoned node is still a domain": (
        zoned("xy").run("web", "ab", topologySpreadConstraints=spread("web")),
        f"topology spread over {ZONE}",
    ),
    "unless taints are honoured": (
        zoned("xy").run("web", "ab", topologySpreadConstraints=spread("web", nodeTaintsPolicy="Honor")),
        None,
    ),
    "minDomains": (
        zoned("xy").run("web", "ab", topologySpreadConstraints=spread("web", nodeTaintsPolicy="Honor", minDomains=2)),
        f"topology spread over {ZONE}",
    ),
    "a skew of two": (zoned("xy").run("web", "ab", topologySpreadConstraints=spread("web", maxSkew=2)), None),
    "another node in the zone": (zoned("xyx").run("web", "ab", topologySpreadConstraints=spread("web")), None),
    "ScheduleAnyway": (
        zoned("xy").run("web", "ab", topologySpreadConstraints=spread("web", whenUnsatisfiable="ScheduleAnyway")),
        None,
    ),
    "spread needs its label": (
        Builder().run("web", "a", topologySpreadConstraints=spread("web")),
        f"topology spread over {ZONE}",
    ),
    "host port": (Builder().run("web", "ab", containers=listening(80)), "host port 80/TCP in use"),
    "host port of another protocol": (
        Builder().run("web", "a", containers=listening(53)).run("dns", "b", containers=listening(53, protocol="UDP")),
        None,
    ),
    "host ports on two addresses": (
        Builder()
        .run("web", "a", containers=listening(80, hostIP="127.0.0.1"))
        .run("db", "b", containers=listening(80, hostIP="127.0.0.2")),
        None,
    ),
    "host port on every address": (
        Builder()
        .run("web", "a", containers=listening(80, hostIP="127.0.0.1"))
        .run("db", "b", containers=listening(80, hostIP="0.0.0.0")),
        "host port 80/TCP in use",
    ),
    "a volume in another zone": (
        with_zone_volume("y", terms=node_terms(ZONE, "In", "x")),
        "node affinity of volume disk",
    ),
    "a volume in the same zone": (with_zone_volume("x", terms=node_terms(ZONE, "In", "x")), None),
    "a volume with a zone label": (with_zone_volume("y", labels={ZONE: "x__z"}), "node affinity of volume disk"),
    "a volume in the node's region": (with_region_volume(**{REGION: "north"}), None),
    "a node with a zone but no region": (with_region_volume(**{ZONE: "x"}), "node affinity of volume disk"),
    "a node with neither": (with_region_volume(), None),
    "a claim that is being deleted": (deleting_claim("Deployment"), "claim data-web-0 is being deleted"),
    "a StatefulSet makes a new one": (deleting_claim("StatefulSet"), None),
    "one attachment left, a shared volume counting once": (attaching(2), None),
    "no attachment left": (attaching(1), "not enough volume attachments for ebs"),
    "the limit of another driver": (attaching(0, "nfs"), None),
    "Gt tolerates a greater taint": (tolerating("Gt", "900", "1000"), None),
    "Gt is not Equal": (tolerating("Gt", "900", "900"), "taint sla"),
    "Lt tolerates a lesser taint": (tolerating("Lt", "900", "95"), None),
    "Lt does not tolerate a greater one": (tolerating("Lt", "900", "901"), "taint sla"),
    "a leading zero is not a number": (tolerating("Lt", "900", "095"), "taint sla"),
    "pod affinity": (Builder().run("web", "a", affinity=near("db")).run("db", "b"), None),
    "pod affinity with no such pod": (Builder().run("web", "a", affinity=near("db")), f"pod affinity on {HOST}"),
    "pod affinity within a zone": (zoned("xyy").run("web", "a", affinity=near("db", ZONE)).run("db", "c"), None),
    "pod affinity to a pod that stays behind": (
        zoned("xy")
        .run("web", "a", affinity=near("db"))
        .run("db", "a", None, annotations={"kubernetes.io/config.mirror": "x"}),
        f"pod affinity on {HOST}",
    ),
    "it follows a pod that moves": (Builder().run("web", "a", affinity=near("db")).run("db", "a"), None),
    "the first of a group goes anywhere": (Builder().run("web", "aa", affinity=near("web")), None),
    "a Pending pod may come first": (
        two_cpus().run("web", "a", containers=asking(cpu="2")).pending("db", containers=asking(cpu="1")),
        "not enough cpu",
    ),
    "not one that is unschedulable for a cause outside the model": (
        two_cpus().run("web", "a", containers=asking(cpu="2")).pending("db", "gated", containers=asking(cpu="1")),
        None,
    ),
    "a Pending pod takes the zone that the old pod frees": (
        zoned("xx").run("web", "a", affinity=shunning("db", ZONE)).pending("db", "anti-affinity"),
        f"pod anti-affinity on {ZONE}",
    ),
}


@pytest.mark.parametrize(("builder", "rule"), CASES.values(), ids=CASES.keys())
def test_what_rules_a_node_out(builder, rule):
    found = [item.message for item in builder.plan().findings if item.code == "NoRoom"]
    assert [re.findall(r"\d+ nodes?: ([^;)]+)", message)[-1] for message in found] == ([rule] if rule else [])


def test_no_room_counts_the_nodes_by_rule():
    nodes = m.node("a"), m.node("b", taints=[GPU_TAINT]), *(m.node(name, allocatable={"cpu": "1"}) for name in "cd")
    found = finding(Builder(*nodes).run("web", "a", containers=asking(cpu="2")).plan(), "NoRoom")
    assert found.object == "deployment/shop/web"
    assert found.message == (
        "no node can take the replacement of pod web-0 (1 node: cordoned; 1 node: taint gpu; 2 nodes: not enough cpu)"
    )
    assert "autoscaler may add a node" in found.fix


QUANTITIES = {
    "1": 1000,
    "250m": 250,
    ".5": 500,
    "1n": 1,
    "2k": 2_000_000,
    "1.5Ki": 1_536_000,
    "1e3": 1_000_000,
    "1E": 10**21,
    "12E-1": 1200,
    "1e999999999": 10**103,
}


@pytest.mark.parametrize(("text", "amount"), QUANTITIES.items())
def test_quantities(text, amount):
    assert thousandths(text) == amount


def test_a_bad_quantity_is_named():
    with pytest.raises(VacateError, match="'1 core'"):
        thousandths("1 core")
