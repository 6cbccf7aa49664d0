"""A timer's identity, (target, key, id), spelled as the key of its row in the id index."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import compress, repeat
from typing import Any, Final, cast

from delay_plugin.columns import is_constant
from delay_plugin.wheel.rows import IDENTITY

# Longer identities are hashed. Short ones are kept as they are: keys that are sent together then tend to be neighbours
# on disk, which makes the index much faster.
LONGEST_IDENTITY: Final = 120
_HASHED: Final = IDENTITY + b" "


def identities_of(targets: Sequence[str], keys: Sequence[Any], ids: Sequence[Any]) -> list[Any]:
    """From columns. None for each timer that has no id. One that has an id has a key."""
    if not any(ids):
        return list(ids)
    if not all(ids):
        found = iter(identities_of(*(list(compress(column, ids)) for column in (targets, keys, ids))))
        return [timer_id and next(found) for timer_id in ids]
    lengths = list(map(len, keys))
    share_head = is_constant(targets) and is_constant(lengths)
    heads = repeat(_head(targets[0], lengths[0])) if share_head else map(_head, targets, lengths, strict=True)
    are_alike = share_head and is_constant(ids)
    # What goes before and after each key.
    ends = repeat((next(heads), ids[0])) if are_alike else zip(heads, ids, strict=False)
    identities = list(map(bytes.join, keys, ends, strict=False))
    if max(map(len, identities[:1] if are_alike else identities)) <= LONGEST_IDENTITY:
        return identities
    return [i if len(i) <= LONGEST_IDENTITY else _HASHED + blake2b(i, digest_size=20).digest() for i in identities]


def identity_of(target: str, key: bytes, timer_id: bytes) -> bytes:
    return cast("bytes", identities_of([target], [key], [timer_id])[0])


def key_of(identity: bytes) -> bytes | None:
    """None if the identity was hashed."""
    if identity.startswith(_HASHED):
        return None
    _, length, rest = identity.split(b" ", 2)
    return rest[: int(length)]


@lru_cache(4096)
def _head(target: str, key_bytes: int) -> bytes:
    return b"%b%b %d " % (IDENTITY, target.encode(), key_bytes)
