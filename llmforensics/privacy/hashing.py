"""Keyed hashes of content. A plain hash of a one-token chunk would give its text away."""

import hmac
import os
import secrets

# Without a configured key, hashes compare only within this process.
_PROCESS_KEY = secrets.token_bytes(32)


def keyed_hash(data: bytes) -> str:
    key = os.fsencode(os.environ.get("LLMFORENSICS_HASH_KEY", "")) or _PROCESS_KEY
    return hmac.digest(key, data, "sha256")[:8].hex()


def key_id() -> str:
    """Names the key in use: hashes under different keys are not comparable."""
    return keyed_hash(b"llmforensics key id")[:8]
