import asyncio
import os

import pytest

from tests.support.cluster import Cluster
from tests.support.proxy import FaultProxy
from vacate.sandbox.plane import Sandbox
from vacate.sandbox.processes import isolated_environment
from vacate.sandbox.programs import KUBERNETES


@pytest.fixture(scope="session", autouse=True)
def _no_real_cluster(tmp_path_factory):
    """Nothing may fall back on a kubeconfig in the home folder, or on in-cluster credentials."""
    for name in os.environ.keys() - isolated_environment().keys():
        if not name.upper().endswith("_PROXY"):  # installing the sandbox's programs may need one
            del os.environ[name]
    os.environ["KUBECONFIG"] = str(tmp_path_factory.mktemp("nowhere") / "no-kubeconfig")


@pytest.fixture(scope="session")
def sandbox():
    """One control plane for each pytest process."""
    with asyncio.Runner() as runner:
        context = Sandbox.temporary(os.environ.get("VACATE_TEST_KUBERNETES", KUBERNETES))
        yield runner.run(context.__aenter__())
        runner.run(context.__aexit__(None, None, None))


@pytest.fixture
async def cluster(sandbox, tmp_path):
    """An empty cluster, and a namespace of this test's own."""
    async with Cluster.fresh(sandbox, tmp_path) as fresh:
        yield fresh


@pytest.fixture
async def proxy(sandbox, tmp_path):
    async with FaultProxy(sandbox, tmp_path) as running:
        yield running
