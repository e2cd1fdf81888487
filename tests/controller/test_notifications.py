"""Notifications, against a webhook on 127.0.0.1."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.support.controller import request, start_controller, until_phase
from tests.support.triggers import example
from vacate.api.maintenance import Maintenance, MaintenanceSpec, MaintenanceStatus
from vacate.controller import notifications
from vacate.controller.notifications import Notifier, bodies
from vacate.kube.objects import Meta
from vacate.maintenance.settings import Notification
from vacate.sandbox.stage import until
from vacate.tasks import stop


@asynccontextmanager
async def webhook(url_file, *statuses):
    """Answers with `statuses`, then 200. None never answers. Yields the bodies."""
    received, answers = [], iter(statuses)

    async def receive(request):
        received.append(await request.json())
        if (status := next(answers, 200)) is None:
            await asyncio.Event().wait()
        return web.Response(status=status, headers={"Location": "/hooks/SECRET"})

    app = web.Application()
    app.router.add_post("/hooks/SECRET", receive)
    runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url_file.write_text(f"http://127.0.0.1:{runner.addresses[0][1]}/hooks/SECRET\n")
        yield received
    finally:
        await runner.cleanup()


def failing(text=""):
    spec = MaintenanceSpec(node_name="a", requestor=text, reason=text)
    return Maintenance(Meta("m"), spec), Maintenance(Meta("m"), spec, MaintenanceStatus(phase="Failed", failure=text))


async def test_the_example_notifies_and_a_webhook_that_hangs_delays_nothing(controlled, tmp_path):
    cluster, chat, hung = controlled, tmp_path / "chat", tmp_path / "hung"
    config = example("notifications.yaml")[0]["config"]
    config["notifications"] = [{"urlFile": str(hung)}, config["notifications"][0] | {"urlFile": str(chat)}]
    config["actions"] = {"patch": {"command": ["true"]}, "broken": {"command": ["false"]}}
    await cluster.add_nodes("a")
    async with webhook(chat, 503) as received, webhook(hung, *[None] * 99) as unanswered:
        controller = await start_controller(cluster, config=config)
        await request(cluster, "good", "a", steps=[{"action": "patch"}], requestor="ann", reason="kernel update")
        await until_phase(cluster, "good", "Succeeded")
        await request(cluster, "bad", "a", steps=[{"action": "broken"}])

        async def told():
            return len(received) >= 3 and unanswered

        await until(told, "the notifications")
    assert [body["event"] for body in received] == ["Succeeded", "Succeeded", "Failed"]
    assert unanswered[0] == {
        "event": "Started",
        "text": "Maintenance good on node a (requested by ann; kernel update) started.",
        "node": "a",
        "maintenance": "good",
        "requestor": "ann",
        "reason": "kernel update",
    }
    assert "answered with 503" in controller.command.err and "SECRET" not in controller.command.err


@pytest.mark.parametrize(
    "text",
    ["<!channel>", "@everyone", "<@U1>", "[a](https://b.example)", "*a* _b_ ~c~ `d`", "a\n> b", "&lt;", "x" * 1024],
)
def test_text_from_users_is_no_mention_link_or_markup(text):
    (body,) = bodies(*failing(text))
    assert not re.search(r"[@<>&*_~`\[\]\n]|://", body["text"]) and len(body["text"]) < 700
    assert body["reason"] == text


@pytest.mark.parametrize(("status", "posts"), [(200, 1), (500, 3), (429, 3), (404, 1), (307, 1)])
async def test_retries_are_bounded(status, posts, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(notifications, "MOST_TRIES", 3)
    async with webhook(tmp_path / "url", *[status] * 9) as received:
        notifier = Notifier([Notification(url_file=str(tmp_path / "url"))])
        running = asyncio.create_task(notifier.queue.run())
        notifier.changed(*failing())
        await notifier.idle.wait()
        await stop(running)
    assert (len(received), "dropped a notification" in caplog.messages) == (posts, status != 200)


@pytest.mark.parametrize("content", [None, "", "SECRET", "ftp://127.0.0.1/SECRET", "http://[SECRET"])
async def test_a_bad_url_file_is_named_without_its_content(content, tmp_path, caplog):
    if content is not None:
        (tmp_path / "url").write_text(content)
    Notifier([Notification(url_file=str(tmp_path / "url")), Notification(url_file="http://127.0.0.1/SECRET")])
    first, second = caplog.messages
    assert "notifications[0].urlFile" in first and "notifications[1].urlFile" in second
    assert "SECRET" not in first.replace(str(tmp_path), "") + second


TEXT = "Maintenance m on node a failed: "
CARD = {"type": "AdaptiveCard", "version": "1.2", "body": [{"type": "TextBlock", "text": TEXT, "wrap": True}]}
FORMATS = {
    "GoogleChat": {"text": TEXT},
    "Discord": {"content": TEXT, "allowed_mentions": {"parse": []}},
    "Teams": {
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": CARD}],
    },
}


@pytest.mark.parametrize(("name", "body"), FORMATS.items(), ids=FORMATS.keys())
async def test_each_chat_service_gets_the_body_that_it_takes(name, body, tmp_path):
    async with webhook(tmp_path / "url") as received:
        notifier = Notifier([Notification(url_file=str(tmp_path / "url"), format=name)])
        running = asyncio.create_task(notifier.queue.run())
        notifier.changed(*failing())
        await notifier.idle.wait()
        await stop(running)
    assert received == [body]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://hooks.slack.com/services/x", "Slack"),
        ("https://chat.googleapis.com/v1/spaces/x/messages?key=y", "GoogleChat"),
        ("https://discord.com/api/webhooks/1/x", "Discord"),
        ("https://canary.discordapp.com/api/webhooks/1/x", "Discord"),
        ("https://discord.com/api/webhooks/1/x/slack", "Slack"),
        ("https://notdiscord.com/discord.com", "Slack"),
    ],
)
def test_the_default_format_follows_the_url(url, name):
    assert notifications.format_for(url) == name
