"""A timer's identity, (target, key, id), spelled as the key of its row in the id index."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import compress, repeat
from typing import Any, Final, cast

from delay_plugin.columns import is_constant
from delay_plugin.wheel.rows import IDENTITY

# Longer identities are hashed. Short ones are kept as they are: keys that are sent together then tend to be neighbours
# on disk, which makes the index much faster.
LONGEST_IDENTITY: Final = 120


def identities_of(target: str, keys: Sequence[Any], ids: Sequence[Any]) -> list[Any]:
    """None for each timer that has no id. One that has an id has a key."""
    if not all(ids):
        found = iter(identities_of(target, list(compress(keys, ids)), list(filter(None, ids))))
        return [timer_id and next(found) for timer_id in ids]
    lengths = list(map(len, keys))
    heads = {length: b"%b%b %d " % (IDENTITY, target.encode(), length) for length in set(lengths)}
    are_alike = len(heads) == 1 and is_constant(ids)
    # What goes before and after each key.
    ends = repeat((*heads.values(), ids[0])) if are_alike else zip(map(heads.__getitem__, lengths), ids, strict=True)
    identities = list(map(bytes.join, keys, ends))
    if max(map(len, identities[:1] if are_alike else identities), default=0) <= LONGEST_IDENTITY:
        return identities
    return [i if len(i) <= LONGEST_IDENTITY else b"i " + blake2b(i, digest_size=20).digest() for i in identities]


def identity_of(target: str, key: bytes, timer_id: bytes) -> bytes:
    return cast("bytes", identities_of(target, [key], [timer_id])[0])
