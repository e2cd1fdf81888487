"""Turns refusals and network failures into errors that name the cause."""

import os
import re
import ssl

import aiohttp
import msgspec

from vacate.errors import (
    ApiError,
    ConfigError,
    ForbiddenError,
    MissingPermissionError,
    NotFoundError,
    UnreachableError,
    VacateError,
)

_RBAC = re.compile(r'User ".*" cannot \w+ (resource|path)')
_DENIALS = (
    "denied the request",  # a webhook
    "denied request",  # a ValidatingAdmissionPolicy
    # These two plugins answer 500 with no reason, as the server does when etcd is in trouble.
    "insufficient quota to match these scopes",  # ResourceQuota, with GKE's limit on critical pods
    "namespace default tolerations) conflict with",  # PodTolerationRestriction
)


class _Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    kind: str = ""
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    reason: str = ""
    details: _Details | None = None


def api_error(code: int, body: bytes, retry_after: str = "") -> ApiError:
    """Read a Status, or the plain text that load shedding and gateways send. Code 0 takes the Status's own."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, ValueError):
        status = _Status()
    code, details = code or status.code, status.details or _Details()
    text = " ".join(body[:200].decode(errors="replace").split())
    message = status.message or f"the server answered {code}{': ' if text else ''}{text}"
    error = ApiError
    if code == 404:
        error = NotFoundError
    elif code == 401:
        error = ForbiddenError
    elif code == 403 and _RBAC.search(message):  # admission and quotas answer 403 too
        anonymous = 'User "system:anonymous"' in message
        fix = (
            "Give the kubeconfig's user credentials"
            if anonymous
            else "Ask a cluster administrator for that RBAC permission"
        )
        error, message = MissingPermissionError, f"{message}. {fix}"
    return error(
        message,
        code=code,
        reason=status.reason,
        kind=details.kind,
        causes={cause.reason: cause.message for cause in details.causes},
        retry_after=float(retry_after) if retry_after.isdecimal() else None,
    )


def is_retriable(error: VacateError) -> bool:
    """Whether the same request may well succeed in a moment."""
    if isinstance(error, ApiError):
        return error.code in (429, 500, 502, 503, 504)
    return isinstance(error, UnreachableError)


def is_refusal(error: VacateError) -> bool:
    """The server knew who asked, and said no. Neither time nor new credentials would change that."""
    return isinstance(error, ApiError) and error.code != 401 and not is_retriable(error)


def is_conflict(error: Exception) -> bool:
    """The object has changed since it was read."""
    return isinstance(error, ApiError) and error.code == 409


def is_webhook_failure(error: VacateError) -> bool:
    """The API server is well, but could not call an admission webhook. The error names it."""
    return isinstance(error, ApiError) and "failed calling webhook" in str(error)


def is_load_shedding(error: VacateError) -> bool:
    """A 429 from the server's flow control, as opposed to one from a budget or a webhook."""
    return isinstance(error, ApiError) and error.code == 429 and not error.causes and not is_denial(error)


def is_denial(error: ApiError) -> bool:
    """An admission webhook, policy or plugin said no. Each chooses its own status code."""
    return any(words in str(error) for words in _DENIALS)


def root_cause(error: Exception) -> Exception:
    inner: Exception = getattr(error, "certificate_error", None) or getattr(error, "os_error", None) or error
    while isinstance(inner.__cause__, OSError):  # the SOCKS connector wraps the real cause twice more
        inner = inner.__cause__
    return inner


def network_error(error: Exception, server: str, proxied: bool) -> VacateError:
    if isinstance(inner := root_cause(error), ssl.SSLCertVerificationError):
        return ConfigError(
            f"cannot trust the certificate of {server}: {inner.verify_message.rstrip('.')}. "
            "Check the kubeconfig's certificate-authority and tls-server-name"
        )
    route = " through the proxy" if proxied else ""
    return UnreachableError(f"cannot reach the API server at {server}{route}: {describe_failure(inner)}")


def describe_failure(inner: Exception) -> str:
    """Built from the error's parts: aiohttp's own text can hold a URL, password and all."""
    if isinstance(inner, ssl.SSLError):
        cause = f"TLS failed ({inner.reason})"
    elif isinstance(inner, OSError) and inner.errno:
        cause = os.strerror(inner.errno) if inner.errno > 0 else str(inner.strerror)
    elif isinstance(inner, TimeoutError):
        cause = "no answer in time"
    elif isinstance(inner, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered {inner.status}"
    elif isinstance(inner, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        cause = "the connection was closed"
    elif type(inner).__name__ == "ProxyError":  # SOCKS, whose module is loaded only when it is used
        cause = f"the proxy refused ({inner})"
    else:
        cause = type(inner).__name__
    return cause
