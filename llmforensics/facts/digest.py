"""What the chunks' bytes show without giving them away. Hashing is slow, so it is done only when asked for."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from llmforensics.privacy.hashing import key_id, keyed_hashes


class ChunkDigest(Struct, kw_only=True, omit_defaults=True):
    key_id: str | None = None
    hashes: list[str] | None = None
    split_characters: list[int] | None = None  # the chunks that end inside a character


def digest_chunks(body: bytes, chunk_ends: Sequence[int]) -> ChunkDigest:
    return ChunkDigest(
        key_id=key_id(),
        hashes=keyed_hashes(body[start:end] for start, end in pairwise([0, *chunk_ends])),
        split_characters=[n for n, end in enumerate(chunk_ends) if 0 < end < len(body) and body[end] >> 6 == 0b10],
    )
