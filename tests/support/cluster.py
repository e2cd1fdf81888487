"""A test's view of the sandbox. It removes what the test made, so the next one starts on an empty cluster."""

import asyncio
import json
import secrets
import shlex
from contextlib import asynccontextmanager, suppress

import vacate
from tests.support.commands import VACATE, Running
from vacate.errors import NotFoundError
from vacate.kube import kinds
from vacate.kube.kinds import LEASES, NODES, PODS
from vacate.sandbox import manifests, stage
from vacate.sandbox.behaviours import STOPPED, Behaviour
from vacate.sandbox.kubelet import LEASE_NAMESPACE
from vacate.sandbox.plane import AUDITED, Sandbox
from vacate.sandbox.programs import KUBERNETES

RBAC = "rbac.authorization.k8s.io/v1"


def lasting_sandbox(version=KUBERNETES, **options):
    """The body of a fixture whose sandbox outlives the event loop of any one test."""
    with asyncio.Runner() as runner:
        context = Sandbox.temporary(version, **options)
        yield runner.run(context.__aenter__())
        runner.run(context.__aexit__(None, None, None))


class Cluster:
    def __init__(self, sandbox, client, home):
        self.sandbox, self.client, self.home = sandbox, client, home
        self.kubeconfig = sandbox.kubeconfig
        self._namespaces, self._created, self._commands = [], [], []

    @classmethod
    @asynccontextmanager
    async def fresh(cls, sandbox, home, *, last_use=False):
        """With `last_use`, the sandbox is not emptied afterwards."""
        async with sandbox.client() as client:
            cluster = cls(sandbox, client, home)
            cluster.namespace = await cluster.add_namespace()
            try:
                yield cluster
            finally:
                await asyncio.gather(*(command.kill() for command in cluster._commands))
                if not last_use:
                    await cluster._clean()

    async def add_namespace(self, labels=None):
        name = f"test-{secrets.token_hex(3)}"
        await self.client.create(kinds.NAMESPACES, {"metadata": {"name": name, "labels": labels or {}}})
        self._namespaces.append(name)
        return name

    async def add_nodes(self, *names, **options):
        """Create nodes, and wait for their Leases. `annotations=m.behaviour(heartbeat="none")` gives none."""
        created = await stage.create(self.client, *(manifests.node(name, **options) for name in names))
        expected = {node.name for node in created if Behaviour(node).get("heartbeat") != "none"}

        async def registered():
            return expected <= {lease.name for lease in await self.client.list(LEASES, LEASE_NAMESPACE)}

        await stage.until(registered, "the nodes' Leases")
        return created

    async def register_anew(self, name, **options):
        """Delete the Node, and create another of its name."""
        await self.client.delete(NODES, name)
        return (await self.add_nodes(name, **options))[0]

    async def add(self, *objects, running=None, namespace=None):
        """Create namespaced objects. With `running`, wait until the namespace has that many ready pods."""
        namespace = namespace or self.namespace
        created = await stage.create(self.client, *objects, namespace=namespace)
        self._created += [(stage.kind_of(item), made) for item, made in zip(objects, created, strict=True)]
        if running is not None:
            await stage.until_running(self.client, running, namespace)
        return created

    async def add_global(self, *objects):
        """Create cluster-scoped objects."""
        created = await stage.create(self.client, *objects)
        self._created += [(stage.kind_of(item), made) for item, made in zip(objects, created, strict=True)]
        return created

    async def user(self, *rules, name=None):
        """A kubeconfig for a new, audited user with these rights: `("apps", "daemonsets", "get list")`."""
        name = name or f"user-{secrets.token_hex(3)}"
        granted = [{"apiGroups": [g], "resources": r.split(), "verbs": v.split()} for g, r, v in rules]
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
        await self.add_global(manifests.manifest(RBAC, "ClusterRole", name, rules=granted))
        subjects = [{"kind": "User", "name": name}]
        await self.add_global(manifests.manifest(RBAC, "ClusterRoleBinding", name, roleRef=role, subjects=subjects))

        async def in_force():
            group, resources, verbs = rules[0]
            resource, _, part = resources.split()[0].partition("/")
            right = {"group": group, "resource": resource, "subresource": part, "verb": verbs.split()[0]}
            review = {"spec": {"user": name, "resourceAttributes": right}}
            reply = await self.client.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
            return json.loads(reply)["status"]["allowed"]

        if rules:  # the server authorises from a cache, which lags
            await stage.until(in_force, f"the rights of {name}")
        return self.sandbox.kubeconfig_for(name, [AUDITED])

    async def node(self, name):
        return await self.client.get(NODES, name)

    async def patch_node(self, name, patch):
        return await self.client.patch(NODES, name, patch)

    async def steer_node(self, name, **behaviour):
        """Set a node's annotations of docs/guides/sandbox.md, or remove them with None. Its pods fall back on them."""
        return await self.patch_node(name, {"metadata": {"annotations": manifests.behaviour(**behaviour)}})

    async def steer_pod(self, name, namespace=None, **behaviour):
        patch = {"metadata": {"annotations": manifests.behaviour(**behaviour)}}
        return await self.client.patch(PODS, name, patch, namespace or self.namespace)

    async def until_node(self, name, check, what):
        async def reached():
            node = await self.node(name)
            return node if check(node) else None

        return await stage.until(reached, f"node {name} {what}")

    async def kill_kubelet(self, name, not_ready_after="never"):
        """The node dies, but it and its pods go on reading Ready. No heartbeat lands after this has returned."""
        await self.steer_node(name, power="off", not_ready_after=not_ready_after)
        await self.until_node(name, lambda node: STOPPED in node.annotations, "to stop its kubelet")

    async def power_off(self, name):
        """The node dies, and it and its pods are seen to be not Ready."""
        await self.kill_kubelet(name, not_ready_after=None)

        async def dead():
            return (await self.node(name)).unreachable and not any(pod.ready for pod in await self.pods(name))

        await stage.until(dead, f"{name} to die")

    async def power_on(self, name):
        """The kubelet runs again, with the same boot ID."""
        await self.steer_node(name, power=None, not_ready_after=None)
        await self.until_node(name, lambda node: node.ready and STOPPED not in node.annotations, "to be Ready")

    async def reboot(self, name, takes="0s"):
        """Return once the node has its new boot ID. Its pods are Ready again after their `restart-after`."""
        before = await self.steer_node(name, reboot=takes)
        await self.until_node(name, lambda node: node.boot_id != before.boot_id, "to reboot")

    def kill_kubelet_command(self, not_ready_after="never"):
        """`kill_kubelet` as a command for `roll` or an action. It exits 0."""
        stopped = "{.metadata.annotations." + STOPPED.replace(".", "\\.") + "}"
        wait = f"""until [ "$(kubectl get node "$VACATE_NODE" -o 'jsonpath={stopped}')" ]; do sleep 0.05; done"""
        return self._steering_command({"power": "off", "not_ready_after": not_ready_after}, wait)

    def reboot_command(self, takes="0s", status=0):
        """A command for `roll` or an action that begins a reboot, and exits with `status`."""
        return self._steering_command({"reboot": takes}, f"exit {status}")

    def _steering_command(self, behaviour, then):
        kubectl = shlex.join(map(str, [self.sandbox.program("kubectl"), "--kubeconfig", self.kubeconfig]))
        settings = shlex.join(f"{key}={value}" for key, value in manifests.behaviour(**behaviour).items())
        annotate = f'kubectl annotate --overwrite node "$VACATE_NODE" {settings}'
        return ["sh", "-ec", f'kubectl() {{ {kubectl} "$@"; }}; {annotate}; {then}']

    async def heartbeat(self, name):
        """When the node's Lease was last renewed, or None if it has none."""
        with suppress(NotFoundError):
            return (await self.raw(LEASES, name, LEASE_NAMESPACE))["spec"]["renewTime"]

    async def until_heartbeats(self, name, count=1):
        """Wait for so many renewals. A node that is not cordoned needs a `heartbeat` annotation to be quick."""
        seen = set()

        async def renewed():
            seen.add(await self.heartbeat(name))
            return len(seen) > count

        await stage.until(renewed, f"{count} heartbeats of {name}")

    async def pods(self, node="", labels=""):
        """The pods of every namespace, or those on one node."""
        return await self.client.list(PODS, labels=labels, fields=f"spec.nodeName={node}" if node else "")

    async def raw(self, kind, name, namespace=""):
        """An object whole, as a dict."""
        return json.loads(await self.client.request("GET", kind.path(namespace, name)))

    def connect(self, kubeconfig=None):
        return vacate.connect(kubeconfig or self.kubeconfig)

    async def start_command(self, *command, kubeconfig=None, env=None, cwd=None):
        env = {"KUBECONFIG": str(kubeconfig or self.kubeconfig)} | (env or {})
        self._commands.append(await Running.start(command, self.home, env, cwd))
        return self._commands[-1]

    async def start(self, *args, **options):
        """Start `vacate` in the background. It is killed when the test ends."""
        return await self.start_command(*VACATE, *args, **options)

    async def vacate(self, *args, **options):
        return await (await self.start(*args, **options)).result()

    async def kubectl(self, *args, **options):
        return await (await self.start_command(self.sandbox.program("kubectl"), *args, **options)).result()

    async def _clean(self):
        client = self.client
        # Deleting a namespace takes seconds. Instead, bar new pods from it and remove what it holds.
        barred = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
        for namespace in self._namespaces:
            with suppress(NotFoundError):
                await client.patch(kinds.NAMESPACES, namespace, barred)
        # Cluster-scoped objects first: a webhook among them could refuse the rest.
        for scoped in (False, True):
            await asyncio.gather(
                *(
                    client.delete(kind, item.name, item.namespace, propagationPolicy="Background")
                    for kind, item in self._created
                    if kind.plural != "pods" and bool(item.namespace) == scoped
                )
            )

        async def remove(kind, item):
            await client.delete(kind, item.name, item.namespace, gracePeriodSeconds=0, propagationPolicy="Background")
            if item.metadata.finalizers:
                with suppress(NotFoundError):
                    await client.patch(kind, item.name, {"metadata": {"finalizers": None}}, item.namespace)

        async def empty():
            # Before Kubernetes 1.23 nothing bars new pods, so what makes them must go too.
            order = (kinds.DEPLOYMENTS, kinds.REPLICA_SETS, PODS, NODES)
            left = [(kind, item) for kind in order for item in await client.list(kind)]
            left += [(LEASES, item) for item in await client.list(LEASES, LEASE_NAMESPACE)]
            await asyncio.gather(*(remove(kind, item) for kind, item in left))
            return not left

        await stage.until(empty, "the cluster to be empty")
