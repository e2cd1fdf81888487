from vacate.sandbox import manifests as m


async def test_a_drain_moves_a_budgeted_deployment_and_leaves_the_daemon_set(cluster):
    await cluster.add_nodes("a", "b")
    web = m.deployment("web", 4, affinity=m.prefer("a"), annotations=m.behaviour(start_after="200ms"))
    await cluster.add(web, m.budget("web", maxUnavailable=1), m.daemon_set("agent"), running=6)

    result = await cluster.vacate("drain", "a", "--ignore-daemonsets")

    assert result.status == 0, result.err
    assert result.out.splitlines()[0] == "node/a cordoned"
    assert result.out.splitlines()[-1] == "node/a drained"
    assert [pod.labels["app"] for pod in await cluster.pods("a")] == ["agent"]
