import pytest

from vacate.admission.quorum import quorum_wait

CASES = {
    "all are Ready": ("", "", None),
    "it is in progress itself": ("a", "", None),
    "another member is in progress": ("b", "", "PoolFull"),
    "another member is NotReady": ("", "b", "ControlPlaneDegraded"),
    "both are NotReady": ("", "ab", None),
    "NotReady, with another in progress": ("b", "a", "PoolFull"),
}


@pytest.mark.parametrize(("busy", "not_ready", "code"), CASES.values(), ids=CASES)
def test_when_a_quorum_member_may_go(busy, not_ready, code):
    wait = quorum_wait("a", set(busy), set(not_ready))
    assert (wait and wait.code) == code
