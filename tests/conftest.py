import asyncio
import compileall
import os
from pathlib import Path

import pytest

import vacate.clock
from tests.support.clock import SkippingClock
from tests.support.cluster import Cluster, lasting_sandbox
from tests.support.proxy import FaultProxy
from vacate.sandbox.processes import isolated_environment
from vacate.sandbox.programs import KUBERNETES


@pytest.fixture(scope="session", autouse=True)
def _no_real_cluster(tmp_path_factory):
    """Nothing may fall back on a kubeconfig in the home folder, or on in-cluster credentials."""
    for name in os.environ.keys() - isolated_environment().keys():
        if not name.upper().endswith("_PROXY"):  # installing the sandbox's programs may need one
            del os.environ[name]
    os.environ["KUBECONFIG"] = str(tmp_path_factory.mktemp("nowhere") / "no-kubeconfig")


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """As installing does. With PYTHONDONTWRITEBYTECODE, every command that a test starts would compile Vacate."""
    compileall.compile_dir(Path(vacate.__file__).parent, quiet=2)


@pytest.fixture(scope="session")
def sandbox():
    """One control plane for each pytest process."""
    yield from lasting_sandbox(os.environ.get("VACATE_TEST_KUBERNETES", KUBERNETES))


@pytest.fixture
async def cluster(sandbox, tmp_path):
    """An empty cluster, and a namespace of this test's own."""
    async with Cluster.fresh(sandbox, tmp_path) as fresh:
        yield fresh


@pytest.fixture
async def proxy(sandbox, tmp_path):
    async with FaultProxy(sandbox, tmp_path) as running:
        yield running


@pytest.fixture
async def clock(monkeypatch):
    """The clock of Vacate's code in this process. The sandbox and the commands that a test starts keep real time."""
    skipping = SkippingClock()
    monkeypatch.setattr(vacate.clock, "current", skipping)
    monkeypatch.setattr(asyncio.get_running_loop(), "time", skipping.monotonic)
    return skipping
