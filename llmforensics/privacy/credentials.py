"""Credentials never survive loading: header and query values are kept by allow-list, and echoes are overwritten."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from msgspec.structs import replace

from llmforensics.trace import Headers, Trace
from llmforensics.wire.body import decode_body

SHORTEST_ECHO = 12  # a shorter value could be an ordinary word of the answer

_KEPT_HEADER = re.compile(
    r"""accept(-encoding)? | age | allow | cache-control | connection | date | expect | host | keep-alive | location
    | content-(type|length|encoding) | transfer-encoding | server | via | vary | user-agent | traceparent
    | retry-after(-ms)? | x-should-retry | x-accel-buffering | x-cache | x-llmforensics-(sample|trace-id)
    | (x-|apim-|x-kong-|x-ms-client-)?request-id | x-amzn-(requestid|errortype|waf-action) | x-amz-cf-(id|pop)
    | cf-(ray|mitigated|cache-status) | x-envoy-upstream-service-time | x-kong-(proxy|upstream|response)-latency
    | openai-(model|processing-ms|version) | anthropic-(version|beta) | x-ms-region
    | x-stainless-(lang|package-version|runtime|runtime-version|retry-count|timeout|read-timeout)
    | x-ratelimit-(limit|remaining|reset)(-[a-z-]+)? | anthropic-ratelimit-[a-z-]+-(limit|remaining|reset)""",
    re.VERBOSE,
)
_KEPT_QUERY = {"alt", "$alt", "api-version", "beta"}
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|passw|sig|credential|session|jwt|^code$", re.IGNORECASE)
# A JSON field, or a query parameter of a URL in one. `vague` names are common in ordinary data too.
_SECRET_FIELD = re.compile(
    rb'["?&](?:[\w-]{0,30}(?:api[_-]?key|secret(?:_access_key|_key)?|password|(?:access|refresh|id|session|auth)[_-]?token)'
    rb"|authorization(?:_token)?|connection_string|virtual_key|(?P<vague>key|token))"
    rb'(?:"\s*:\s*"(?P<field>(?:[^"\\]++|\\.)++)(?=")|=(?P<parameter>[^&"\\\s]++))',
    re.IGNORECASE,
)
_REDACTED = re.compile(r"\W*(redacted|filtered|scrubbed|masked|x{3,}|\*{3,})\W*|<[A-Z][A-Z0-9_ -]*>", re.IGNORECASE)


def drop_credentials(trace: Trace) -> Trace:
    found = {form for secret in _secrets(trace) if len(secret) >= SHORTEST_ECHO for form in spellings(secret)}
    secrets = sorted(found, key=len, reverse=True)
    # Logins and token exchanges share captures with LLM calls; nothing reads their requests.
    request_body = trace.request_body if trace.llm_call else None
    return replace(
        clean_response_body(trace, secrets),
        labels=replace(
            trace.labels, base_url=trace.labels.base_url and _overwrite_text(clean_url(trace.labels.base_url), secrets)
        ),
        url=trace.url and _overwrite_text(clean_url(trace.url), secrets),
        request_headers=_clean_headers(trace.request_headers, secrets),
        headers=_clean_headers(trace.headers, secrets),
        request_body=request_body and _overwrite(_overwrite_fields(request_body), secrets),
    )


def clean_url(url: str) -> str:
    """The URL without user info, fragment and query values."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "invalid-url"
    pairs = (pair.partition("=") for pair in parts.query.split("&") if "=" in pair)
    query = "&".join(f"{name}={value if unquote(name) in _KEPT_QUERY else ''}" for name, _, value in pairs)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path.partition(";")[0], query, ""))


def _clean_headers(headers: Headers | None, secrets: list[bytes]) -> Headers | None:
    def clean(name: str, value: str | None) -> str | None:
        if value is None or not _is_kept(name) or _REDACTED.fullmatch(value):
            return None
        return _overwrite_text(clean_url(value) if name == "location" else value, secrets)

    return headers and tuple((name, clean(name, value)) for name, value in headers)


def clean_response_body(trace: Trace, secrets: list[bytes]) -> Trace:
    if not trace.body or (trace.llm_call and not secrets):
        return trace
    data, facts = decode_body(trace)
    cleaned = _overwrite(data if trace.llm_call else _overwrite_fields(data), secrets)
    if cleaned == data:
        return trace
    if not facts.codings:
        return replace(trace, body=cleaned)
    note = "The body echoed a credential, so it is kept decoded, with the credential overwritten."
    return replace(
        trace,
        body=cleaned,
        body_form="stored",
        chunk_sizes=facts.chunk_sizes,
        wire_sizes=trace.chunk_sizes,
        notes=(*trace.notes, note),
    )


def _secrets(trace: Trace) -> Iterator[str]:
    for name, value in (*(trace.request_headers or ()), *(trace.headers or ())):
        if value and _is_secret(name):
            yield from _header_secrets(name, value)
        elif value and value.startswith("{"):  # gateways take their configuration, keys and all, in a header
            yield from _field_secrets(value.encode(errors="replace"))
    yield from _field_secrets(trace.request_body or b"")
    for url in filter(None, (trace.url, trace.header("location"))):
        if user_info := re.search(r"//([^/?#]*)@", url):
            yield from map(unquote, user_info[1].split(":"))
        for name, value in re.findall(r"[?&;]([^=&]+)=([^&#]+)", url):
            if _SECRET_NAME.search(name):
                yield from (value, unquote(value))


@lru_cache(1024)
def _is_kept(name: str) -> bool:
    return bool(_KEPT_HEADER.fullmatch(name))


@lru_cache(1024)
def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _is_kept(name) and "authenticate" not in name


def _field_secrets(data: bytes) -> Iterator[str]:
    for match in _SECRET_FIELD.finditer(data):
        if match["parameter"] or not match["vague"]:
            yield (match["field"] or match["parameter"]).decode(errors="replace").removeprefix("Bearer ")


def _header_secrets(name: str, value: str) -> Iterator[str]:
    if "cookie" in name:
        cookies = value.split(";")
        yield from (cookie.partition("=")[2].strip('" ') for cookie in cookies[: 1 if name == "set-cookie" else None])
        return
    scheme, _, token = value.strip().rpartition(" ")
    yield token
    if scheme.lower() == "basic":
        with suppress(ValueError):
            yield from base64.b64decode(token).decode().split(":", 1)


def spellings(secret: str) -> set[bytes]:
    """A secret as it is, and as JSON and URLs escape it."""
    plain = secret.encode(errors="replace")
    return {plain, plain.replace(b"/", b"\\/"), quote(plain, safe="").encode()}


def _overwrite(data: bytes, secrets: list[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, b"*" * len(secret))
    return data


def _overwrite_text(text: str, secrets: list[bytes]) -> str:
    if len(text) < SHORTEST_ECHO:
        return text
    return _overwrite(text.encode(errors="replace"), secrets).decode(errors="replace")


def _overwrite_fields(data: bytes) -> bytes:
    def overwrite(match: re.Match[bytes]) -> bytes:
        size = len(match["field"] or match["parameter"])
        return match[0][:-size] + b"*" * size

    return _SECRET_FIELD.sub(overwrite, data)
