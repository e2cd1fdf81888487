"""The pure parts of the alert trigger: payloads, node and cluster names, and decisions."""

import base64
import json
import random
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import pytest

from vacate.api.keys import FIRING, RELEASE
from vacate.api.maintenance import Maintenance
from vacate.kube.objects import Node
from vacate.triggers.alerts.clusters import UnknownClusterError, kubeconfig_of
from vacate.triggers.alerts.decide import decide, still_answered
from vacate.triggers.alerts.naming import NodeIndex
from vacate.triggers.alerts.payload import MAX_ALERTS, MAX_DEPTH, Alert, PayloadError, Unreadable, read_alerts

NOW = datetime(2030, 1, 1, tzinfo=UTC)
JSON, STRUCTURED, BATCH = "application/json", "application/cloudevents+json", "application/cloudevents-batch+json"
LABELS = {"alertname": "Spot", "instance": "a"}
EVENT = {"specversion": "1.0", "id": "1", "source": "/cloud", "type": "prometheus.server.alert.Spot"}
HEADERS = {f"Ce-{name.title()}": value for name, value in EVENT.items()}


def read(body, content_type=JSON, headers=None):
    return read_alerts(content_type, headers or {}, body if isinstance(body, bytes) else json.dumps(body).encode(), NOW)


def nested(depth):
    return b'{"alerts": [], "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


FORMS = {
    "webhook": ({"version": "4", "status": "resolved", "alerts": [{"status": "firing", "labels": LABELS}]}, JSON, {}),
    "bare array": ([{"labels": LABELS, "annotations": None}], JSON, {}),
    "curl's default content type": ([{"labels": LABELS}], "application/x-www-form-urlencoded", {}),
    "byte order mark": (b"\xef\xbb\xbf" + json.dumps([{"labels": LABELS}]).encode(), JSON, {}),
    "structured, flat data": (EVENT | {"data": {"instance": "a", "size": 3, "more": {}}}, STRUCTURED, {}),
    "structured, extension": (EVENT | {"instance": "a"}, STRUCTURED, {}),
    "structured, one alert": (EVENT | {"type": "t", "data": {"labels": LABELS}}, STRUCTURED, {}),
    "structured, a webhook": (EVENT | {"data": {"alerts": [{"labels": LABELS}]}}, STRUCTURED, {}),
    "structured, base64": (EVENT | {"data_base64": base64.b64encode(b'{"instance":"a"}').decode()}, STRUCTURED, {}),
    "batch": ([EVENT | {"instance": "a"}], BATCH, {}),
    "binary": ({"instance": "a"}, JSON, HEADERS),
    "binary, escaped header and no JSON": (b"\xff\x00", "application/octet-stream", HEADERS | {"ce-instance": "%61"}),
    "binary, quoted header": (b"", JSON, HEADERS | {"ce-instance": '"%6\\1"'}),
}


@pytest.mark.parametrize(("body", "content_type", "headers"), FORMS.values(), ids=FORMS.keys())
def test_every_form_gives_the_same_alert(body, content_type, headers):
    (alert,) = read(body, content_type, headers)
    assert (alert.labels["alertname"], alert.labels["instance"], alert.firing) == ("Spot", "a", True)


STATES = {
    "ends later": ({"endsAt": "2030-01-01T00:00:00.001000001Z"}, True),
    "ends now": ({"endsAt": "2030-01-01T01:00:00+01:00"}, False),
    "Go's zero time": ({"startsAt": "0001-01-01T00:00:00Z", "endsAt": "0001-01-01T00:00:00Z"}, True),
    "its status wins": ({"status": "firing", "endsAt": "2020-01-01T00:00:00Z"}, True),
    "resolved": ({"status": "resolved"}, False),
}


@pytest.mark.parametrize(("fields", "firing"), STATES.values(), ids=STATES.keys())
def test_whether_an_alert_fires(fields, firing):
    assert read([{"labels": LABELS} | fields])[0].firing == firing


@pytest.mark.parametrize(
    "bad",
    [
        None,
        {},
        {"labels": {"a": 1}},
        {"labels": {}, "status": "x"},
        {"labels": {}, "endsAt": "soon"},
        {"labels": {}, "endsAt": "2030-01-01T00:00:00"},
    ],
)
def test_a_bad_alert_does_not_lose_its_group(bad):
    assert [type(item) for item in read([bad, {"labels": LABELS}])] == [Unreadable, Alert]
    assert [type(item) for item in read([bad, EVENT], BATCH)] == [Unreadable, Alert]


REFUSED = {
    "empty": (b"", JSON, {}, 400),
    "not UTF-8": (b'["\xff"]', JSON, {}, 400),
    "another object": ({"hello": 1}, JSON, {}, 400),
    "one level too deep": (nested(MAX_DEPTH + 1), JSON, {}, 400),
    "far too deep": (b"[" * 10**5, JSON, {}, 400),
    "costly to decode": ({"alerts": [], "x": [[]] * 10**5}, JSON, {}, 413),
    "one alert too many": ([{}] * (MAX_ALERTS + 1), JSON, {}, 413),
    "too many over a batch": ([EVENT | {"data": [{}] * 3000}] * 2, BATCH, {}, 413),
    "an event without an id": (EVENT | {"id": ""}, STRUCTURED, {}, 400),
    "a binary event without a type": ({}, JSON, {"ce-id": "1"}, 400),
    "bad base64": (EVENT | {"data_base64": "!"}, STRUCTURED, {}, 400),
    "Avro": (b"", "application/cloudevents+avro", {}, 415),
}


@pytest.mark.parametrize(("body", "content_type", "headers", "status"), REFUSED.values(), ids=REFUSED.keys())
def test_what_is_refused_whole(body, content_type, headers, status):
    with pytest.raises(PayloadError) as refusal:
        read(body, content_type, headers)
    assert refusal.value.status == status


def test_the_limits_themselves_pass():
    assert read(nested(MAX_DEPTH)) == []
    assert len(read([{"labels": LABELS}] * MAX_ALERTS)) == MAX_ALERTS


def test_any_json_is_read_or_refused():
    chance = random.Random(5)
    keys = [*EVENT, "alerts", "labels", "annotations", "summary", "status", "startsAt", "endsAt", "data", "data_base64"]
    leaves = [None, True, 1, 1.5, "", "\u00e9", "firing", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00", {}]

    def value(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(leaves)
        if chance.random() < 0.3:
            return [value(depth - 1) for _ in range(chance.randrange(3))]
        return chance.choice([{}, EVENT, {"labels": {}}]) | {key: value(depth - 1) for key in chance.sample(keys, 2)}

    outcomes = set()
    for _ in range(5000):
        try:
            outcomes.update(map(type, read(value(4), chance.choice([JSON, STRUCTURED, BATCH]))))
        except PayloadError:
            outcomes.add(PayloadError)
    assert outcomes == {Alert, Unreadable, PayloadError}


def node(name, provider="", *addresses):
    status = {"addresses": [{"address": address} for address in addresses]}
    meta = {"name": name, "uid": f"uid-{name}"}
    return msgspec.convert({"metadata": meta, "spec": {"providerID": provider}, "status": status}, Node)


INDEX = NodeIndex(
    [
        node("a", "aws:///eu-west-1a/i-0abc", "192.0.2.1", "2001:db8::1", "A.example", "203.0.113.9"),
        node("b", "", "192.0.2.10", "203.0.113.9", "a"),
    ]
)
NAMES = {
    "a": "a",
    "a:9100": "a",
    "192.0.2.1": "a",
    "192.0.2.10:9100": "b",
    "2001:DB8:0::1": "a",
    "[2001:db8::1]:9100": "a",
    "a.example.:9100": "a",
    "aws:///eu-west-1a/i-0abc": "a",
    "i-0abc": "a",
    "203.0.113.9": "ab",
    "2001:db8::1:9100": "",
    "a.elsewhere.example": "",
    "": "",
}


@pytest.mark.parametrize(("value", "names"), NAMES.items())
def test_which_nodes_a_value_means(value, names):
    assert "".join(found.name for found in INDEX.find(value)) == names


def test_a_clusters_name_stays_inside_the_directory(tmp_path):
    root = tmp_path / "root"
    for folder in (root / "east", root / "east" / "deep", root / "..data", tmp_path / "outside"):
        folder.mkdir(parents=True)
        (folder / "config").touch()
    (tmp_path / "config").touch()
    assert kubeconfig_of(str(root), "east") == root / "east" / "config"
    (root / "north").touch()
    assert kubeconfig_of(str(root), "north") == root / "north"
    for name in ("..", ".", "../outside", str(tmp_path), "east/deep", "east/", "..data", "east\0", "east\n", "x" * 999):
        with pytest.raises(UnknownClusterError, match="not a cluster's name"):
            kubeconfig_of(str(root), name)
    with pytest.raises(UnknownClusterError, match="add west/config"):
        kubeconfig_of(str(root), "west")
    with pytest.raises(UnknownClusterError, match="no --clusters-dir"):
        kubeconfig_of("", "east")

    assert kubeconfig_of("", "") is kubeconfig_of(str(root), "") is None
    (root / "config").touch()
    assert kubeconfig_of(str(root), "") == root / "config"


def fires(identity, episode):
    return Alert(labels={}, identity=identity, episode=episode)


def ends(identity, episode):
    return Alert(labels={}, identity=identity, episode=episode, firing=False)


def held(firing, release=True, meta=None, **status):
    annotations = {FIRING: firing} | ({RELEASE: "true"} if release else {})
    body = {"metadata": {"annotations": annotations} | (meta or {}), "spec": {"nodeName": "a"}, "status": status}
    return msgspec.convert(body, Maintenance)


GOING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
WORKING = {"phase": "Working", "steps": [{"action": "reboot", "state": "Running"}]}


class Change(NamedTuple):
    action: str
    firing: dict = {}


def change_of(decision, maintenance):
    if decision is None:
        return Change("wait")
    words = decision.annotations.get(FIRING, "")
    firing = dict(word.split(":") for word in words.split())
    if decision.request:
        return Change("replace" if decision.withdraw else "create", firing)
    if decision.withdraw:
        return Change("withdraw")
    return Change("update" if maintenance and words != maintenance.annotations[FIRING] else "none", firing)


DECISIONS = {
    "first": ([fires("x", "1")], None, "", Change("create", {"x": "1"})),
    "repeated": ([fires("x", "1")], held("x:1"), "1", Change("none", {"x": "1"})),
    "repeated after a release": ([fires("x", "1")], None, "1", Change("none")),
    "fires anew after a release": ([fires("x", "2")], None, "1", Change("create", {"x": "2"})),
    "undated, after a release": ([fires("x", "")], None, "1", Change("create", {"x": ""})),
    "undated, repeated when done": ([fires("x", "")], held("x:", phase="Succeeded"), "", Change("none", {"x": ""})),
    "a second alert": ([fires("y", "2")], held("x:1"), "1", Change("update", {"x": "1", "y": "2"})),
    "one of two resolved": ([ends("x", "1")], held("x:1 y:2"), "1 2", Change("update", {"y": "2"})),
    "the last resolved": ([ends("x", "1")], held("x:1"), "1", Change("withdraw")),
    "resolved by another event": ([ends("x", "9")], held("x:1"), "1", Change("withdraw")),
    "resolved, to be held": ([ends("x", "1")], held("x:1", release=False), "1", Change("update")),
    "resolved during a step": ([ends("x", "1")], held("x:1", **WORKING), "1", Change("update")),
    "a late copy of an old resolution": ([ends("x", "x@9")], held("x:x@10"), "", Change("none", {"x": "x@10"})),
    "resolved, never asked for": ([ends("x", "1")], None, "", Change("none")),
    "fires anew when done": ([fires("x", "2")], held("x:1", phase="Succeeded"), "1", Change("replace", {"x": "2"})),
    "fires for a namesake": ([fires("x", "")], held("x:", nodeUID="older"), "", Change("replace", {"x": ""})),
    "fires while the last is going": ([fires("x", "2")], held("x:1", meta=GOING), "1", Change("wait")),
}


@pytest.mark.parametrize(("alerts", "maintenance", "answered", "change"), DECISIONS.values(), ids=DECISIONS.keys())
def test_what_alerts_change(alerts, maintenance, answered, change):
    assert change_of(decide(alerts, node("a"), maintenance, answered.split(), release=True), maintenance) == change


MEMORIES = {
    "stored": ("y@1", fires("x", "x@5"), {"x": "x@5"}, "y@1 x@5"),
    "not stored": ("", fires("x", "x@5"), {}, ""),
    "undated": ("", fires("x", ""), {"x": ""}, ""),
    "resolved": ("x@4 y@1 x@5", ends("x", "x@5"), {}, "y@1"),
    "resolved without a date": ("x@5", ends("x", ""), {}, ""),
    "resolved late": ("x@4 x@5", ends("x", "x@4"), {"x": "x@5"}, "x@5"),
    "a CloudEvent's ID is never used again": ("id1", ends("x", "id2"), {}, "id1"),
}


@pytest.mark.parametrize(("before", "alert", "firing", "after"), MEMORIES.values(), ids=MEMORIES.keys())
def test_what_a_node_remembers(before, alert, firing, after):
    assert still_answered(before.split(), [alert], firing) == after.split()
