"""What a simulated kubelet does to a pod, and the status that it then reports."""

from typing import Any, Literal

import msgspec

from vacate.clock import utcnow
from vacate.durations import timestamp
from vacate.kube.objects import Node, Object, Value
from vacate.sandbox.behaviours import Behaviour
from vacate.sandbox.manifests import condition

Step = Literal["reject", "wait", "start", "probe", "crash", "reboot", "restart", "finish", "lose", "stop"]

_CRASH_LOOP = "CrashLoopBackOff"


class _Container(Value, frozen=True):
    name: str = ""
    image: str = ""


class _Spec(Value, frozen=True):
    node_name: str = ""
    restart_policy: str = "Always"
    containers: tuple[_Container, ...] = ()


class _Detail(Value, frozen=True):
    reason: str = ""
    started_at: str | None = None


class _State(Value, frozen=True):
    waiting: _Detail | None = None
    running: _Detail | None = None
    terminated: _Detail | None = None


class _ContainerStatus(Value, frozen=True):
    restart_count: int = 0
    state: _State = _State()


class _Condition(Value, frozen=True):
    type: str = ""
    status: str = ""


class _Status(Value, frozen=True):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class KubeletPod(Object):
    """The fields of a pod that its kubelet needs. All of its containers share one state."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def ready(self) -> bool:
        return _Condition("Ready", "True") in self.status.conditions

    @property
    def container(self) -> _ContainerStatus:
        return next(iter(self.status.container_statuses), _ContainerStatus())


def next_step(pod: KubeletPod, node: Node | None) -> tuple[Step, float] | None:
    """What happens to the pod next, and after how many seconds. None: nothing, as things stand."""
    if node is None:
        return None
    if Behaviour(node).kubelet_is_down:
        return ("lose", 0) if node.unreachable and pod.ready else None
    behaviour, state = Behaviour(pod, node), pod.container.state
    finished = pod.status.phase in ("Succeeded", "Failed")
    if pod.terminating:
        # A grace period of 0 means that only finalizers hold the object.
        grace, seconds = pod.metadata.deletion_grace_period_seconds, 0 if finished else behaviour.seconds("stop-after")
        return ("stop", min(seconds, grace)) if grace and seconds is not None else None
    if finished:
        return None
    if pod.status.phase == "Pending":
        if behaviour.get("reject"):
            return "reject", 0
        if reason := behaviour.get("waiting"):
            return None if state.waiting and state.waiting.reason == reason else ("wait", 0)
        return _soonest({"start": behaviour.seconds("start-after")})
    if state.waiting or state.terminated:
        return _soonest({"restart": behaviour.seconds("restart-after", "10s" if state.waiting else "0s")})
    if pod.ready != (behaviour.get("ready") != "false"):
        return "probe", 0
    return _soonest(
        {"finish": behaviour.seconds("run-for", "never"), "crash": behaviour.seconds("crash-after", "never")}
    )


def _soonest(steps: dict[Step, float | None]) -> tuple[Step, float] | None:
    due = [(step, seconds) for step, seconds in steps.items() if seconds is not None]
    return min(due, key=lambda item: item[1], default=None)


def status_after(step: Step, pod: KubeletPod, node: Node) -> dict[str, Any]:
    """A strategic merge patch of the pod's status."""
    behaviour, now = Behaviour(pod, node), timestamp(utcnow())
    if step == "lose":  # as the node controller does: nobody is there to report on the containers
        return {"conditions": [condition("Ready", "False")]}
    if step == "reject":
        reason = behaviour.get("reject")
        return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: the kubelet reports {reason}"}
    if step == "wait":
        reason = behaviour.get("waiting")
        message = f"the container cannot start: the kubelet reports {reason}"
        return _status(pod, "Pending", {"waiting": {"reason": reason, "message": message}})
    if step in ("start", "restart", "probe"):
        running = pod.container.state.running
        state = {"running": {"startedAt": running.started_at if running else now}}
        return _status(pod, "Running", state, ready=behaviour.get("ready") != "false", restarted=step == "restart")
    code = 255 if step == "reboot" else behaviour.exit_code(1 if step == "crash" else 0)
    reason = "Unknown" if step == "reboot" else "Error" if code else "Completed"
    ended = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}}
    if step == "finish" or pod.spec.restart_policy == "Never":
        return _status(pod, "Failed" if code else "Succeeded", ended)
    if step == "reboot":
        return _status(pod, "Running", ended)
    return _status(pod, "Running", {"waiting": {"reason": _CRASH_LOOP, "message": "back-off restarting the container"}})


def _status(
    pod: KubeletPod, phase: str, state: dict[str, Any], *, ready: bool = False, restarted: bool = False
) -> dict[str, Any]:
    shared = {"imageID": "", "ready": ready, "restartCount": pod.container.restart_count + restarted, "state": state}
    return {
        "phase": phase,
        "conditions": [condition(kind, str(ready)) for kind in ("Ready", "ContainersReady")],
        "containerStatuses": [{"name": item.name, "image": item.image} | shared for item in pod.spec.containers],
    }
