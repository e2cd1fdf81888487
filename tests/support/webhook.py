"""A real admission webhook on 127.0.0.1 that judges the evictions of one test's namespace."""

import base64
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from aiohttp import web

from vacate.errors import ApiError
from vacate.kube.kinds import NAMESPACES, PODS
from vacate.sandbox import manifests as m
from vacate.sandbox.stage import until


@dataclass
class Webhook:
    message: str  # it denies for as long as this is set
    code: int
    asked: list = field(default_factory=list)  # pod names

    async def review(self, request):
        asked = (await request.json())["request"]
        self.asked.append(asked["name"])
        status = {"code": self.code, "message": self.message}
        answer = {"uid": asked["uid"], "allowed": not self.message} | ({"status": status} if self.message else {})
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer})


@asynccontextmanager
async def eviction_webhook(cluster, message, code=400):
    hook, name, pki = Webhook(message, code), cluster.namespace, cluster.sandbox.authority.folder
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "apiserver.crt", pki / "apiserver.key")
    app = web.Application()
    app.router.add_post("/", hook.review)
    runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        await cluster.client.patch(NAMESPACES, name, {"metadata": {"labels": {"webhook": name}}})
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
        settings = {
            "name": "mover.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
                "caBundle": base64.b64encode((pki / "ca.crt").read_bytes()).decode(),
            },
            "rules": [rule],
            "namespaceSelector": {"matchLabels": {"webhook": name}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
        await cluster.add_global(m.manifest(*kind, name, webhooks=[settings]))

        async def in_force():
            probe = m.manifest("policy/v1beta1", "Eviction", "no-such-pod")
            with suppress(ApiError):
                await cluster.client.send("POST", PODS.path(name, "no-such-pod", "eviction"), probe)
            return hook.asked

        await until(in_force, "the webhook to be called")
        hook.asked.clear()
        yield hook
    finally:
        await runner.cleanup()
