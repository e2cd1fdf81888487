"""Brings the control plane up and down."""

import asyncio
import base64
import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from vacate.clock import monotonic
from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions
from vacate.sandbox.pki import Authority
from vacate.sandbox.processes import Processes
from vacate.sandbox.programs import KUBERNETES, kubernetes_programs

AUDITED = "vacate:audited"  # every request by a member of this group goes to audit.log
_CONTROLLERS = (
    "deployment,replicaset,replicationcontroller,statefulset,daemonset,job,disruption,garbagecollector,"
    "namespace,podgc,resourcequota,endpointslice,nodelifecycle,persistentvolume-binder,pvc-protection,"
    "pv-protection"
)
_PROCESSES = ("kubelets", "etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
_FILES = (
    *("kubeconfig", "tokens.csv", "audit-policy.json", "audit.log", "audit-????-??-??T*.log"),
    *(f"{name}.{suffix}" for name in _PROCESSES for suffix in ("log", "pid")),
)
_START_SECONDS = 180


def free_ports(count: int) -> list[int]:
    """Ports below the range that the kernel hands to outgoing connections, so that none is taken meanwhile."""
    ports: list[int] = []
    with ExitStack() as stack:
        while len(ports) < count:
            port = 15000 + secrets.randbelow(17000)
            try:
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
            ports.append(port)
    return ports


class Sandbox:
    """A control plane whose whole state is in `folder`."""

    def __init__(self, folder: Path, *, json_storage: bool = False) -> None:
        """With `json_storage`, etcd holds every object as JSON, for a test that reads it there."""
        self.folder, self._json_storage = folder.resolve(), json_storage
        self.kubeconfig = self.folder / "kubeconfig"
        self.audit_log = self.folder / "audit.log"
        self.processes = Processes(self.folder)
        self._settings = self.folder / "vacate-sandbox.json"

    @classmethod
    @asynccontextmanager
    async def temporary(
        cls, version: str = KUBERNETES, *, workloads: bool = True, json_storage: bool = False
    ) -> AsyncIterator["Sandbox"]:
        """A sandbox that ends with the block, or with this process if it is killed."""
        sandbox = cls(Path(tempfile.mkdtemp(prefix="vacate-sandbox-")), json_storage=json_storage)
        try:
            await sandbox.up(version, workloads=workloads, owner=os.getpid())
            yield sandbox
        finally:
            sandbox.down()
            shutil.rmtree(sandbox.folder, ignore_errors=True)

    def _setting(self, name: str) -> Any:
        return json.loads(self._settings.read_text())[name]

    @property
    def port(self) -> int:
        return int(self._setting("ports")[0])

    @property
    def etcd_url(self) -> str:
        return f"https://127.0.0.1:{self._setting('ports')[1]}"

    @property
    def token(self) -> str:
        """The administrator's."""
        return str(self._setting("token"))

    @property
    def authority(self) -> Authority:
        return Authority(self.program("openssl"), self.folder / "pki")

    def program(self, name: str) -> Path:
        return Path(self._setting("programs")) / name

    def client(self) -> Client:
        return Client(ConnectOptions(kubeconfig=str(self.kubeconfig)))

    def write_kubeconfig(self, path: Path, user: dict[str, Any], port: int = 0) -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority-data": base64.b64encode(self.authority.certificate.read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "vacate-sandbox",
            "clusters": [{"name": "vacate-sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "vacate-sandbox", "context": {"cluster": "vacate-sandbox", "user": "sandbox"}}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """A kubeconfig for a new identity, which has only the rights bound to it or its groups."""
        certificate, key = self.authority.client(user, groups)
        identity = {"client-certificate": str(certificate), "client-key": str(key)}
        return self.write_kubeconfig(certificate.with_suffix(".kubeconfig"), identity)

    async def up(self, version: str = KUBERNETES, *, workloads: bool = True, owner: int = 0) -> None:
        """Start afresh. Without `workloads` there is no scheduler and there are no controllers."""
        if self.processes.running():
            raise VacateError(f"a sandbox is already running in {self.folder}: end it with `vacate sandbox down`")
        programs = await kubernetes_programs(version)
        try:
            self.down()  # what a reboot left
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise VacateError(f"{self.folder} holds other files: give the sandbox an empty folder")
        except OSError as error:
            raise VacateError(f"cannot use {self.folder} for the sandbox: {error.strerror}") from None
        try:
            self._prepare(programs)
            # First, because it also ends the rest should `owner` die.
            kubelets = [sys.executable, "-m", "vacate.sandbox.kubelet", str(self.folder), str(owner)]
            self.processes.start("kubelets", kubelets)
            self._start_etcd()
            await self.start_api_server()
            if workloads:
                await self.start_workloads()
        except BaseException:
            self.down()
            raise

    def down(self) -> bool:
        """End every process and remove the state. Return whether there was a sandbox."""
        if not self._settings.exists():
            return False
        self.processes.kill(*self.processes.running())
        # Only what the sandbox made: the user may have put files of their own beside it.
        for name in ("etcd", "pki"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for pattern in _FILES:
            for path in self.folder.glob(pattern):
                path.unlink(missing_ok=True)
        self._settings.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
        return True

    def _prepare(self, programs: Path) -> None:
        self.folder.chmod(0o700)
        settings = {"programs": str(programs), "ports": free_ports(3), "token": secrets.token_urlsafe(24)}
        self._settings.write_text(json.dumps(settings))
        authority = self.authority
        authority.create()
        authority.server("apiserver")
        authority.server("etcd")
        authority.signing_key("service-accounts")
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        rule = {"level": "Metadata", "userGroups": [AUDITED]}
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
        (self.folder / "audit-policy.json").write_text(json.dumps(policy))
        self.write_kubeconfig(self.kubeconfig, {"token": self.token})

    def _start(self, program: str, flags: dict[str, object]) -> None:
        command = [str(self.program(program)), *(f"--{name}={value}" for name, value in flags.items())]
        self.processes.start(program, command)

    def _start_etcd(self) -> None:
        _, clients, peers = (f"https://127.0.0.1:{port}" for port in self._setting("ports"))
        pki = self.authority.folder
        tls = {
            "cert-file": pki / "etcd.crt",
            "key-file": pki / "etcd.key",
            "trusted-ca-file": pki / "ca.crt",
            "client-cert-auth": "true",
        }
        flags: dict[str, object] = {
            "data-dir": self.folder / "etcd",
            "unsafe-no-fsync": "true",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        self._start("etcd", flags | tls | {f"peer-{name}": value for name, value in tls.items()})

    async def start_api_server(self) -> None:
        pki = self.authority.folder
        flags: dict[str, object] = {
            "etcd-servers": self.etcd_url,
            "etcd-cafile": pki / "ca.crt",
            "etcd-certfile": pki / "apiserver.crt",
            "etcd-keyfile": pki / "apiserver.key",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": pki / "apiserver.crt",
            "tls-private-key-file": pki / "apiserver.key",
            "client-ca-file": pki / "ca.crt",
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/16",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": pki / "service-accounts.key",
            "service-account-signing-key-file": pki / "service-accounts.key",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "allow-privileged": "true",
            "audit-policy-file": self.folder / "audit-policy.json",
            "audit-log-path": self.audit_log,
        }
        if self._json_storage:
            flags["storage-media-type"] = "application/json"
        self._start("kube-apiserver", flags)
        await self._until_answers("/readyz", "etcd", "kube-apiserver")
        await self._until_answers("/api/v1/namespaces/default", "kube-apiserver")

    async def restart_api_server(self) -> None:
        self.processes.kill("kube-apiserver")
        await self.start_api_server()

    async def start_workloads(self) -> None:
        """Start the scheduler and the controller manager, and return once the controllers act."""
        async with self.client() as client:
            minor = int(json.loads(await client.request("GET", "/version"))["minor"].rstrip("+") or 0)
            common: dict[str, object] = {
                "kubeconfig": self.kubeconfig,
                "leader-elect": "false",
                "secure-port": 0,
                "kube-api-qps": 500,
                "kube-api-burst": 1000,
            }
            if minor < 22:
                common["port"] = 0  # these would also serve plain HTTP, on every address
            self._start("kube-scheduler", common)
            # Each node has a grace period of its own, so the simulation marks it unreachable, not the controller.
            patient = {"node-monitor-grace-period": "87600h", "node-startup-grace-period": "87600h"}
            # Before 1.29, taint eviction is a part of the node life cycle controller.
            controllers = f"{_CONTROLLERS},taint-eviction-controller" if minor >= 29 else _CONTROLLERS
            self._start("kube-controller-manager", common | patient | {"controllers": controllers})
            labels = {"app": "probe"}
            pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "none"}]}}
            spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}
            path = "/apis/apps/v1/namespaces/default/deployments"
            await client.request("POST", path, {"metadata": {"name": "probe"}, "spec": spec})
            programs = ("kube-controller-manager", "kube-scheduler", "kubelets")
            await self._until_answers(f"{path}/probe", *programs, holding=b"NewReplicaSetAvailable")
            await client.request("DELETE", f"{path}/probe")

    async def _until_answers(self, path: str, *needed: str, holding: bytes = b"") -> None:
        give_up = monotonic() + _START_SECONDS
        async with self.client() as client:
            while True:
                try:
                    if holding in await client.send("GET", path):
                        return
                except VacateError:
                    pass
                await asyncio.sleep(0.1)
                dead = [name for name in needed if not self.processes.pid(name)]
                if dead or monotonic() > give_up:
                    name = dead[0] if dead else needed[-1]
                    log = self.processes.log(name).read_text(errors="replace").strip().splitlines()
                    raise VacateError(f"{name} did not start. Its log ends: {' | '.join(log[-3:])}")
