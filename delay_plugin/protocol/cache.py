"""A cache that senders cannot grow, whatever headers they write."""

# Roughly what Python spends on an entry and its value, besides the key's text.
_ENTRY_BYTES = 600
_BUDGET_BYTES = 4 << 20


class Cache[K, V](dict[K, V]):
    """Read like a dict, at a dict's speed. When full it starts afresh: tracking use would tax every hit."""

    _size_bytes = 0

    def keep(self, key: K, value: V, key_bytes: int) -> V:
        size_bytes = key_bytes + _ENTRY_BYTES
        if size_bytes > _BUDGET_BYTES // 64:
            return value
        if self._size_bytes + size_bytes > _BUDGET_BYTES:
            self.clear()
            self._size_bytes = 0
        self._size_bytes += size_bytes
        self[key] = value
        return value
