import random
from datetime import UTC, datetime, timedelta

import pytest

from vacate.admission.states import Request
from vacate.api.maintenance import Maintenance, MaintenanceSpec
from vacate.kube.objects import Meta
from vacate.maintenance.admission.queue import Queue

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("seed", range(10))
def test_requests_go_by_priority_then_age_then_arrival_whatever_came_and_went(seed):
    chance = random.Random(seed)
    queue = Queue(lambda item: Request(item.uid, item.spec.node_name, "schedulable", (), priority=item.spec.priority))
    waiting = {}  # by UID, in order of arrival: the priority and the age
    for _ in range(300):
        number = chance.randrange(12)
        uid, node = f"m{number}", "abc"[number % 3]
        if chance.random() < 0.3:
            queue.remove(uid)
            waiting.pop(uid, None)
        else:
            priority, created = chance.randrange(3), START + timedelta(seconds=number // 4)
            meta = Meta(name=uid, uid=uid, creation_timestamp=created)
            queue.put(Maintenance(meta, MaintenanceSpec(node_name=node, priority=priority)))
            waiting[uid] = (-priority, created)
        if chance.random() < 0.3:
            queue.node_changed(node)
        if chance.random() < 0.5:
            requests, _ = queue.requests()
            expected = [(uid, -waiting[uid][0]) for uid in sorted(waiting, key=waiting.get)]
            assert [(request.uid, request.priority) for request in requests] == expected
