import socket
import sys

from vacate.sandbox.plane import free_ports
from vacate.sandbox.processes import Processes
from vacate.sandbox.stage import until

# Threads and much memory make it slow to die, as the API server is.
SERVER = """
import socket, sys, threading, time
listener, ballast = socket.create_server(("127.0.0.1", int(sys.argv[1]))), b"1" * 300_000_000
for _ in range(8):
    threading.Thread(target=time.sleep, args=(60,)).start()
print("listening", flush=True)
"""


async def test_a_process_counts_as_running_at_once_and_its_port_is_free_once_it_is_killed(tmp_path):
    processes, (port,) = Processes(tmp_path), free_ports(1)
    processes.start("server", [sys.executable, "-c", SERVER, str(port), str(tmp_path)])

    async def listening():
        return "listening" in processes.log("server").read_text()

    try:
        assert processes.running() == ["server"]
        await until(listening, "the server to listen")
    finally:
        processes.kill("server")

    assert processes.running() == []
    socket.create_server(("127.0.0.1", port)).close()
