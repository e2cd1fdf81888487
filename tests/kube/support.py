"""Asks the API server who we are, through Vacate's client and through kubectl, with the same files and flags."""

import asyncio
import base64
import json
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import yaml

from vacate.errors import VacateError
from vacate.kube.client import Client
from vacate.kube.kubeconfig import ConnectOptions

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
FAILS = "(fails)"
LOGIN, SPELT = b"me:p@ss/word", "me:p%40ss%2Fword"
_FLAGS = {"as_user": "as", "as_groups": "as-group"}


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def kubeconfig(cluster, user):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "main",
        "clusters": [{"name": "main", "cluster": cluster}],
        "users": [{"name": "main", "user": user}],
        "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return path


def script(path, source):
    write(path, f"#!{sys.executable} -S\n{source}").chmod(0o755)
    return path


def trusted(sandbox, **fields):
    """A kubeconfig's cluster entry for the sandbox."""
    entry = {"server": f"https://127.0.0.1:{sandbox.port}", "certificate-authority": str(sandbox.authority.certificate)}
    return {key: value for key, value in (entry | fields).items() if value is not None}


def old_ca(sandbox, folder):
    """A CA that strict X.509 rejects, and a serving certificate from it with its key."""

    def issue(name, *more):
        command = ["req", "-x509", "-config", "/dev/null", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        files = folder / f"{name}.crt", folder / f"{name}.key"
        command += ["-out", files[0], "-keyout", files[1], *more]
        subprocess.run([sandbox.program("openssl"), *command], check=True, capture_output=True)
        return files

    ca, key = issue("old-ca", "-addext", "basicConstraints=CA:TRUE")  # not critical, and without keyUsage
    return ca, issue("only-a-common-name", "-CA", ca, "-CAkey", key, "-addext", "subjectAltName=IP:127.0.0.1")


def _identity(reply):
    info = json.loads(reply)["status"]["userInfo"]
    groups = [f"group={group}" for group in info["groups"] if not group.startswith("system:")]
    extra = [f"{key}={values[0]}" for key, values in info.get("extra", {}).items() if "credential-id" not in key]
    uid = [f"uid={info['uid']}"] if info.get("uid", "admin") != "admin" else []
    return " ".join([info["username"], *uid, *groups, *extra])


async def who(client):
    return _identity(await client.request("POST", REVIEWS, REVIEW))


async def vacate_is(**options):
    async with Client(ConnectOptions(**options)) as client:
        return await who(client)


async def both_are(cluster, monkeypatch, listed, /, **options):
    """Who Vacate and kubectl each turn out to be, or FAILS, with `listed` as $KUBECONFIG."""
    monkeypatch.setenv("KUBECONFIG", str(listed))
    flags = [
        f"--{_FLAGS.get(name, name.replace('_', '-'))}={value}"
        for name, given in options.items()
        for value in (given if isinstance(given, tuple) else [given])
    ]
    body = write(cluster.home / "review.json", json.dumps(REVIEW))
    theirs = await cluster.kubectl("create", "--raw", REVIEWS, "-f", body, *flags, kubeconfig=listed)
    print(theirs.err)  # shown if the test fails
    ours = FAILS
    with suppress(VacateError):
        ours = await vacate_is(**options)
    return ours, FAILS if theirs.status else _identity(theirs.out)


def http_proxy(asked):
    async def greet(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        asked.append(head.split()[1].decode())
        allowed = base64.b64encode(LOGIN) in head and b"Bearer" not in head
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if allowed else b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        return allowed

    return greet


def socks_proxy(asked):
    async def greet(reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\5\2")  # log in with a name and a password
        await reader.readexactly(1)
        if await counted() + b":" + await counted() != LOGIN:
            writer.write(b"\1\1")
            return False
        writer.write(b"\1\0")
        assert await reader.readexactly(4) == b"\5\1\0\3"  # connect, to a name that the proxy resolves
        asked.append(f"{(await counted()).decode()}:{int.from_bytes(await reader.readexactly(2))}")
        writer.write(b"\5\0\0\1" + bytes(6))
        return True

    return greet


@asynccontextmanager
async def tunnel(server, greet, tls=None):
    """A proxy on 127.0.0.1 that leads only to the port of `server`, once `greet(reader, writer)` returns true."""
    writers = []

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(OSError, EOFError, asyncio.CancelledError):
            if await greet(reader, writer):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
                writers.append(to_server)
                await asyncio.gather(pump(reader, to_server), pump(from_server, writer))
        writer.close()

    proxy = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield proxy.sockets[0].getsockname()[1]
    finally:
        proxy.close()
        for writer in writers:
            writer.transport.abort()
