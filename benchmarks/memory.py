"""The controller's peak memory, with paged lists and without. `replay` goes on to Kubernetes' limit."""

import statistics
from collections.abc import Mapping
from typing import Any

from benchmarks.fleet import Fleet, Size
from benchmarks.harness import Options, megabytes, note, seconds
from benchmarks.probes import running_controller, until_calm

MOST_NODES = 5_000


async def start(fleet: Fleet, options: Options, *flags: str, relist: bool = False) -> tuple[float, float, float]:
    """Its CPU time and peak memory once it has started, and its peak in the end."""
    async with running_controller(fleet.sandbox, options, *flags) as controller:
        await controller.until_quiet()
        cpu, peak = controller.cpu_seconds(), controller.peak_megabytes()
        note(f"Started in {seconds(cpu)} of CPU time, with {megabytes(peak)} {' '.join(flags)}")
        if relist:  # a restarted API server no longer has the version that the watches would resume from
            await controller.relist_after(fleet.sandbox.restart_api_server())
            await until_calm(fleet.sandbox)
        return cpu, peak, controller.peak_megabytes()


async def measure(fleet: Fleet, options: Options, size: Size) -> dict[str, object]:
    whole = size.nodes < MOST_NODES  # the largest is only there to tell a node's cost from a pod's
    runs = options.runs if whole else 1
    unpaged = [await start(fleet, options, "--chunk-size=0") for _ in range(runs * whole)]
    paged = [await start(fleet, options, relist=whole and run == runs - 1) for run in range(runs)]
    figures: dict[str, object] = {
        "CPU time to start": seconds(statistics.median(cpu for cpu, _, _ in paged)),
        "Peak memory": megabytes(statistics.median(peak for _, peak, _ in paged)),
    }
    if whole:
        figures["With lists not paged"] = megabytes(statistics.median(peak for _, peak, _ in unpaged))
        figures["After a restart of the API server (one run)"] = megabytes(paged[-1][2])
    return figures


def caption(options: Options, columns: Mapping[Size, Mapping[str, Any]]) -> str:
    return f"The controller's memory. The median of {options.runs} starts, or one start at {MOST_NODES:,} nodes."
