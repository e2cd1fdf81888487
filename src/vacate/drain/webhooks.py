"""A pod that serves a webhook on pods may be what its own replacement has to be admitted by."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from vacate.drain.workloads import services_of
from vacate.kube.client import Client
from vacate.kube.kinds import NAMESPACES, SERVICES, WEBHOOKS
from vacate.kube.objects import Pod, Service, Webhook, WebhookConfiguration, WebhookRule
from vacate.tasks import gather
from vacate.waits import Code, Wait


def webhooks_on_pods(configurations: Iterable[WebhookConfiguration], namespaces: Collection[str]) -> list[Webhook]:
    """Those served from these namespaces, without which no pod is created. A CEL condition may exempt any pod."""
    return [
        webhook
        for configuration in configurations
        for webhook in configuration.webhooks
        if webhook.failure_policy == "Fail" and not webhook.match_conditions and sees(webhook.rules, "pods")
        if (service := webhook.client_config.service) and service.namespace in namespaces
    ]


def sees(rules: Iterable[WebhookRule], created: Literal["pods", "pods/eviction"]) -> bool:
    """Whether a webhook or a policy with these rules is asked. A lone `*` matches no subresource."""
    resources = {"pods", "*"} if created == "pods" else {"pods/eviction", "*/eviction"}
    resources |= {"pods/*", "*/*"}
    return any(
        {"CREATE", "*"}.intersection(rule.operations)
        and {"", "*"}.intersection(rule.api_groups)
        and resources.intersection(rule.resources)
        for rule in rules
    )


def own_webhook_wait(
    pod: Pod, webhooks: Iterable[Webhook], services: Iterable[Service], namespace_labels: Mapping[str, str]
) -> Wait | None:
    """Why a workload's last Ready pod could never be replaced, if it could not."""
    served = {(service.namespace, service.name) for service in services_of(pod, services)}
    for webhook in webhooks:
        target = webhook.client_config.service
        applies = webhook.namespace_selector.matches(namespace_labels) and webhook.object_selector.matches(pod.labels)
        if applies and target and (target.namespace, target.name) in served:
            message = f"it is the last ready pod behind webhook {webhook.name}, which would then refuse its replacement"
            return Wait(Code.LastReady, message, "Add a replica, or exempt the webhook's own namespace from it")
    return None


async def read_own_webhook(client: Client, pod: Pod) -> Wait | None:
    lists = await gather(client.list(kind) for kind in WEBHOOKS)
    if not (webhooks := webhooks_on_pods((item for items in lists for item in items), [pod.namespace])):
        return None
    namespaces = await client.list(NAMESPACES, fields=f"metadata.name={pod.namespace}")
    services = await client.list(SERVICES, pod.namespace)
    return own_webhook_wait(pod, webhooks, services, namespaces[0].labels if namespaces else {})
