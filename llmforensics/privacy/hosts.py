"""Stable pseudonyms for private addresses and internal host names."""

import ipaddress
import re
from functools import lru_cache

from msgspec.structs import replace

from llmforensics.privacy.hashing import Hasher
from llmforensics.trace import Headers, Trace

_INTERNAL_NAME = re.compile(
    r"^[^.]+$|\.(local|localdomain|lan|home|svc|private|consul|arpa)$|\b(internal|corp|intra(net)?)\b"
)
_URL_HOST = re.compile(r"(?<=//)(?:[^/?#]*@)?(\[[^\]/]*\]|[^:/?#]+)")
_VIA_HOST = re.compile(r"(?<=\d )(\[[^\]]*\]|[^\s,:(]+)")
_IPV4 = re.compile(r"(?<![\w./])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])")


def hide_addresses(trace: Trace, hasher: Hasher) -> Trace:
    base_url = trace.labels.base_url
    return replace(
        trace,
        url=trace.url and _in_url(trace.url, hasher),
        labels=replace(trace.labels, base_url=base_url and _in_url(base_url, hasher)),
        request_headers=_in_headers(trace.request_headers, hasher),
        headers=_in_headers(trace.headers, hasher),
    )


def pseudonym(host: str, hasher: Hasher) -> str:
    name = host.lower().strip("[]").rstrip(".")
    return f"host-{hasher.one(name.encode(errors='replace'))[:8]}.invalid" if _is_internal(name) else host


@lru_cache(1024)
def _is_internal(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name != "localhost" and bool(_INTERNAL_NAME.search(name))
    return not (address.is_global or address.is_loopback or address.is_unspecified)


def _in_url(url: str, hasher: Hasher) -> str:
    return _URL_HOST.sub(lambda host: pseudonym(host[1], hasher), url, count=1)


def _in_headers(headers: Headers | None, hasher: Hasher) -> Headers | None:
    def hide(name: str, value: str) -> str:
        if name == "location":
            return _in_url(value, hasher)
        if name == "host":
            return _in_url(f"//{value}", hasher)[2:]
        if name == "x-cache":  # "HIT from cache-3.corp"
            return re.sub(r"(?<=from )[^\s,]+", lambda host: pseudonym(host[0], hasher), value)
        return (_VIA_HOST if name == "via" else _IPV4).sub(lambda host: pseudonym(host[0], hasher), value)

    return headers and tuple((name, value and hide(name, value)) for name, value in headers)
