"""Stable pseudonyms for private addresses and internal host names."""

import ipaddress
import re

from llmforensics.privacy.hashing import Hasher
from llmforensics.trace import Headers

_INTERNAL_NAME = re.compile(
    r"^[^.]+$|\.(local|localdomain|lan|home|svc|private|consul|arpa)$|\b(internal|corp|intra(net)?)\b"
)
_URL_HOST = re.compile(r"(?<=//)(\[[^\]/]*\]|[^:/?#]+)")
_VIA_HOST = re.compile(r"(?<=\d )(\[[^\]]*\]|[^\s,:(]+)")
_IPV4 = re.compile(r"(?<![\w./])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])")


def pseudonym(host: str, hasher: Hasher) -> str:
    name = host.lower().strip("[]").rstrip(".")
    try:
        address = ipaddress.ip_address(name)
        internal = not (address.is_global or address.is_loopback or address.is_unspecified)
    except ValueError:
        internal = name != "localhost" and bool(_INTERNAL_NAME.search(name))
    return f"host-{hasher.one(name.encode(errors='replace'))[:8]}.invalid" if internal else host


def hide_host(url: str, hasher: Hasher) -> str:
    return _URL_HOST.sub(lambda host: pseudonym(host[0], hasher), url, count=1)


def hide_hosts(headers: Headers | None, hasher: Hasher) -> Headers | None:
    def hide(name: str, value: str) -> str:
        if name == "location":
            return hide_host(value, hasher)
        if name == "host":
            return hide_host(f"//{value}", hasher)[2:]
        if name == "x-cache":  # "HIT from cache-3.corp"
            return re.sub(r"(?<=from )[^\s,]+", lambda host: pseudonym(host[0], hasher), value)
        return (_VIA_HOST if name == "via" else _IPV4).sub(lambda host: pseudonym(host[0], hasher), value)

    return headers and tuple((name, value and hide(name, value)) for name, value in headers)
