"""Keyed hashes of content. A plain hash of a one-token chunk would give its text away."""

import os
from collections.abc import Iterable
from hashlib import blake2b

# Without a configured key, hashes compare only within this process.
_PROCESS_KEY = os.urandom(32)


def keyed_hashes(contents: Iterable[bytes]) -> list[str]:
    secret = os.fsencode(os.environ.get("LLMFORENSICS_HASH_KEY", "")) or _PROCESS_KEY
    key = blake2b(secret, digest_size=32).digest()
    return [blake2b(content, key=key, digest_size=8).hexdigest() for content in contents]


def key_id() -> str:
    """Names the key in use: hashes under different keys are not comparable."""
    return keyed_hashes([b"llmforensics key id"])[0][:8]
