"""The actions that call a URL. Their errors end up in a status that many can read, so none repeats the URL."""

import re
from typing import Any
from urllib.parse import quote

import msgspec

from vacate.errors import VacateError
from vacate.files import read_text
from vacate.maintenance.actions.calls import ActionError, Call, logged
from vacate.maintenance.actions.outbound import RequestError, request
from vacate.maintenance.settings import Endpoint, HttpCall, PrometheusQuery
from vacate.text import name_some

_OUTPUT_BYTES = 4096
_ANSWER_BYTES = 2**20


class _Series(msgspec.Struct):
    metric: dict[str, str] = {}


class _Data(msgspec.Struct):
    result: list[_Series]


class _Answer(msgspec.Struct, rename="camel"):
    data: _Data
    status: str = "success"
    warnings: list[str] | None = None  # how Prometheus and Thanos say that data is missing
    is_partial: bool = False  # how VictoriaMetrics does


async def call_url(http: HttpCall, name: str, call: Call) -> str:
    body = {"action": name, "node": call.node.name, "address": call.values["address"]}
    body |= {"maintenance": call.maintenance.name} | ({"version": call.version} if call.version else {})
    url, json = call.fill(http.url, _in_url), None if http.method == "GET" else body
    answer = await _request(http, http.method, url, _OUTPUT_BYTES, {"Idempotency-Key": call.key}, json=json)
    return answer.decode(errors="replace")


async def query_prometheus(prometheus: PrometheusQuery, call: Call) -> None:
    """Pass only on an answer that is known to be empty."""
    query = call.fill(prometheus.query, lambda value: msgspec.json.encode(value).decode()[1:-1])
    url = f"{prometheus.url.rstrip('/')}/api/v1/query"
    answer = await _request(prometheus, "GET", url, _ANSWER_BYTES, {}, params={"query": query})
    if len(answer) >= _ANSWER_BYTES:
        raise ActionError("the query returned more than 1 MiB of series")
    try:
        reply = msgspec.json.decode(answer, type=_Answer)
    except msgspec.DecodeError:
        raise ActionError("the answer is not a list of series: check prometheus.url and prometheus.query") from None
    if series := reply.data.result:
        names = {item.metric.get("alertname") or item.metric.get("__name__", "") for item in series} - {""}
        raise ActionError(
            f"the query returned {len(series)} series{f' ({name_some(names, 3)[:200]})' if names else ''}"
        )
    # Older versions of Prometheus list mere hints among the warnings.
    warnings = [text for text in reply.warnings or () if not text.startswith("PromQL info")]
    if warnings or reply.is_partial or reply.status != "success":
        raise ActionError(f"the answer may be partial, so it does not show that all is well{logged(call, warnings)}")


async def _request(
    endpoint: Endpoint, method: str, url: str, most_bytes: int, headers: dict[str, str], **payload: Any
) -> bytes:
    headers = endpoint.headers | headers
    try:
        if endpoint.token_file:
            headers["Authorization"] = f"Bearer {read_text(endpoint.token_file, 'token file').strip()}"
        async with request(method, url, ca_file=endpoint.ca_file, headers=headers, **payload) as response:
            status, answer = response.status, b""
            while len(answer) < most_bytes and (chunk := await response.content.read(most_bytes)):
                answer += chunk
    except RequestError as error:
        raise ActionError(f"the call failed ({error})", may_reboot=error.sent) from None
    except VacateError as error:
        raise ActionError(str(error), may_reboot=False) from None
    if not 200 <= status < 300:
        raise ActionError(f"the call was answered with {status}", may_reboot=status >= 500)
    return answer


def _in_url(value: str) -> str:
    return f"[{value}]" if re.fullmatch(r"[0-9a-fA-F.]*:[0-9a-fA-F:.]*", value) else quote(value, safe="")
