"""A node: containerd, a kubelet and kube-proxy in namespaces of their own. Its disk is a folder."""

import asyncio
import json
import secrets
import shlex
import subprocess
import uuid

from e2e.rig import bmc, cgroups, images
from e2e.rig.layout import HUB_ADDRESS, NODE_NUMBERS, NODES, RUN, node_address, node_pod_range
from e2e.rig.machine import KUBELET_SYSCTLS, in_new_namespaces
from e2e.rig.shell import run
from vacate.sandbox.stage import until

_CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  restrict_oom_score_adj = true  # a negative score needs CAP_SYS_RESOURCE
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{debian}/usr/lib/cni"
  conf_dir = "{folder}/cni"
"""
# Heartbeats keep their defaults: the scenes are about what a real node's status hides.
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "maxOpenFiles": 4096,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/volume-plugins",
    "imageGCHighThresholdPercent": 100,  # a collected image could not be pulled again
    "evictionHard": {"memory.available": "50Mi"},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


class Node:
    def __init__(self, name, tools, control_plane, pause_image_file):
        self.name, self.folder = name, RUN / name
        self._process = self._pid = None
        self._environment = tools.environment | {
            "TMPDIR": "/run/tmp",
            "NAME": name,
            "FOLDER": str(self.folder),
            "ADDRESS": node_address(name),
            "POD_RANGE": node_pod_range(name),
            "GATEWAY": HUB_ADDRESS,
            "ROUTES": " ".join(f"{node_pod_range(other)}={node_address(other)}" for other in NODES if other != name),
            "CONTROLLERS": " ".join(cgroups.CONTROLLERS),
            "PAUSE_IMAGE_FILE": str(pause_image_file),
            "KUBELET_KUBECONFIG": str(control_plane.kubeconfig_for(f"system:node:{name}", "system:nodes")),
        }
        for folder in ("lib", "log", "manifests"):
            (self.folder / folder).mkdir(parents=True)
        routes = [{"dst": "0.0.0.0/0"}]
        ipam = {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": node_pod_range(name), "routes": routes}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipMasq": False, "ipam": ipam}]}
        self._write("cni/10-pods.conflist", json.dumps(network))
        self._write(
            "containerd.toml", _CONTAINERD.format(pause=images.BUSYBOX, debian=tools.debian, folder=self.folder)
        )
        self._write("kubelet.json", json.dumps(_KUBELET | {"staticPodPath": str(self.folder / "manifests")}))
        self._write("kube-proxy.json", json.dumps(control_plane.kube_proxy_config()))
        self._write("machine-id", uuid.uuid4().hex)
        self._write("resolv.conf", "")
        # Found before the machine's own, by the chart's reboot action.
        reboot = shlex.join([str(tools.busybox), *bmc.command("reboot", name)])
        self._write("bin/systemctl", f'#!/bin/sh\n[ "$*" = reboot ] && exec {reboot}')
        (self.folder / "bin/systemctl").chmod(0o755)
        for setting, value in KUBELET_SYSCTLS.items():
            self._write(f"sysctl/{setting}", value)

    def _write(self, name, line):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{line}\n")

    @property
    def is_on(self):
        return self._process is not None

    def check_running(self):
        if self._process.returncode is not None:
            logs = [*self.folder.glob("log/kubelet.log"), self.folder / "log/init.log"]
            raise RuntimeError(f"{self.name} has stopped:\n" + "\n".join(log.read_text()[-2000:] for log in logs))

    async def power_on(self):
        self.boot_id = str(uuid.uuid4())
        self._write("sysctl/kernel/random/boot_id", self.boot_id)
        # The cgroups are joined first, so that they become the root of the node's cgroup namespace.
        join = 'until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
        init = in_new_namespaces("node.sh", unshare_flags=["--cgroup"])
        with open(self.folder / "log/init.log", "a") as log:
            self._process = await asyncio.create_subprocess_exec(
                *("sh", "-ec", join, "sh", *cgroups.create(self.name), "--", *init),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self._environment,
                cwd="/",
                start_new_session=True,
            )

        async def init_pid():
            self.check_running()
            return (await run("sh", "-c", f"pgrep --parent {self._process.pid} || true")).strip()

        self._pid = await until(init_pid, f"PID 1 of {self.name}")
        # The same MAC address after a reboot keeps the neighbours' ARP caches right. The link of the last boot
        # may not have gone yet, so the name is new.
        self._link = f"veth-{secrets.token_hex(4)}"
        hub_end = (self._link, "up", "master", "br0")
        node_end = ("name", "eth0", "address", f"02:00:00:00:00:{NODE_NUMBERS[self.name]:02x}", "netns", self._pid)
        await run("ip", "link", "add", *hub_end, "type", "veth", "peer", *node_end)
        self._process.stdin.write(b"\n")
        self._process.stdin.close()

    async def power_off(self):
        if process := self._process:
            if process.returncode is None:
                process.kill()
            await process.wait()
            await cgroups.remove(self.name)
            self._process = None

    async def set_connected(self, connected):
        """Plug its cable into the hub's switch, or pull it. The machine runs on."""
        await run("ip", "link", "set", self._link, *(("master", "br0") if connected else ("nomaster",)))

    async def run(self, *command):
        """Run a command on the node, as over SSH."""
        namespaces = ("--net", "--mount", "--uts", "--ipc", "--pid")
        return await run("nsenter", "--target", self._pid, *namespaces, *command, env=self._environment)

    async def import_image(self, archive):
        await self.run("ctr", "--namespace", "k8s.io", "images", "import", archive)
