import pytest

from vacate.errors import ConfigError
from vacate.kube.objects import Meta, Node, NodeAddress, NodeStatus
from vacate.maintenance.actions.calls import Call
from vacate.maintenance.admission.ledger import _decode
from vacate.maintenance.settings import Settings, load_settings

CLEAN = "allowDeadline: true\nactions:\n  reboot:\n    command: [reboot, '{node}']\n"
BAD = {
    "a misspelt key": ("allowDeadlines: true", "allowDeadlines"),
    "a misspelt key in an action": ("actions: {a: {command: [x], nodeSelecter: {}}}", "actions.a: .*nodeSelecter"),
    "labels without matchLabels": (
        "actions: {a: {command: [x], nodeSelector: {gpu: 'y'}}}",
        "actions.a.nodeSelector: .*gpu",
    ),
    "a command as one string": ("actions: {a: {command: reboot now}}", "actions.a.command: "),
    "two kinds of action": ("actions: {a: {command: [x], http: {url: 'http://h'}}}", "exactly one"),
    "no URL": ("actions: {a: {http: {url: somewhere}}}", "actions.a: http.url"),
    "a Job without containers": ("actions: {a: {job: {spec: {}}}}", "spec.containers"),
    "an empty query": ("actions: {a: {prometheus: {url: 'http://h', query: ''}}}", "actions.a: prometheus.query"),
    "runOn without a Job": ("actions: {a: {command: [x], runOn: OtherNode}}", "actions.a: runOn"),
    "an unknown runOn": ("actions: {a: {command: [x], runOn: Elsewhere}}", "actions.a.runOn"),
    "a selector indented under job": (
        "actions: {a: {job: {nodeSelector: {}, spec: {containers: [{}]}}}}",
        "Move nodeSelector beside job",
    ),
    "runOn indented under job": ("actions: {a: {job: {runOn: OtherNode, spec: {containers: [{}]}}}}", "Move runOn"),
    "runOn in the pod": ("actions: {a: {job: {spec: {runOn: OtherNode, containers: [{}]}}}}", "runOn is no field"),
    "the built-in name": ("actions: {restart-daemonset-pod: {command: [x]}}", "is built in"),
    "a duration without a unit": ("expireAfter: '5'", "expireAfter"),
    "not YAML": ("actions: [", "not valid YAML"),
}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD.keys())
def test_a_bad_configuration_is_refused_naming_the_key(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_settings(tmp_path / "c.yaml")


def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path):
    (tmp_path / "clean").write_text(CLEAN)
    (tmp_path / "saved").write_text(f"\ufeff---\n# ours\n---\n{CLEAN}expireAfter:\n---\n", newline="\r\n")
    (tmp_path / "empty").write_text("# nothing yet\n")
    assert load_settings(tmp_path / "saved") == load_settings(tmp_path / "clean") != Settings()
    assert load_settings(tmp_path / "empty") == Settings()


@pytest.mark.parametrize(
    ("reported", "passed"),
    [("10.0.0.1", "10.0.0.1"), ("fd00::1", "fd00::1"), ("-oProxyCommand=x", "n"), ("fe80::1%$(id)", "n"), ("a b", "n")],
)
def test_only_a_well_formed_address_reaches_an_action(reported, passed):
    node = Node(Meta("n"), status=NodeStatus(addresses=(NodeAddress("InternalIP", reported),)))
    assert Call(node, None, "").fill("{address} {node} {reason}") == f"{passed} n {{reason}}"


def test_a_ledger_of_version_1_opens():
    entries = _decode(
        '{"version":1,"places":{"u":{"name":"m","node":"a","nodeUid":"x","admitted":true,"attempts":2}},'
        '"pools":{"p":{"lastStart":"2030-01-01T00:00:00Z"}},"passedOver":{"v":1}}'
    )
    assert (entries.held, entries.slots["u"].attempts, entries.passed_over) == ({"a"}, 2, {"v": 1})
    assert entries.pools["p"].last_start.year == 2030


AS_WRITTEN = """\
actions:
  patch: {command: [old]}
  patch: &patch
    nodeSelector:
      matchLabels:
        node-role.kubernetes.io/worker:
        gpu: off
    command: [ls, ~, 1.10, 0644, no]
    expectOutput: true
  quiet: {<<: *patch, expectOutput: 0}
  job:
    job:
      spec:
        hostPID: yes
        volumes: [{name: 1, secret: {defaultMode: 0644}}]
        containers: [{args: [1.10, 0644, off], env: [{name: V, value: 1.10}], resources: {limits: {cpu: 0.50}}}]
"""


def test_a_value_is_used_as_written(tmp_path, caplog):
    (tmp_path / "c.yaml").write_text(AS_WRITTEN)
    actions = load_settings(tmp_path / "c.yaml").actions
    assert actions["patch"].nodes.match_labels == {"node-role.kubernetes.io/worker": "", "gpu": "off"}
    assert actions["patch"].command == actions["quiet"].command == ("ls", "~", "1.10", "0644", "no")
    assert (actions["patch"].expect_output, actions["quiet"].expect_output) == ("true", "0")
    container = {"args": ["1.10", "0644", "off"], "env": [{"name": "V", "value": "1.10"}]}
    assert actions["job"].job["spec"] == {
        "hostPID": True,
        "volumes": [{"name": "1", "secret": {"defaultMode": 0o644}}],
        "containers": [container | {"resources": {"limits": {"cpu": "0.50"}}}],
    }
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "actions.patch at line 3 replaces the one at line 2"
    ]


def test_an_error_gives_the_line_of_its_key(tmp_path):
    (tmp_path / "c.yaml").write_text("actions:\n  a:\n    command: [x]\n    nodeSelecter:\n")
    with pytest.raises(ConfigError, match=r"line 4: actions\.a: .*nodeSelecter"):
        load_settings(tmp_path / "c.yaml")
