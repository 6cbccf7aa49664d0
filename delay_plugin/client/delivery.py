"""What the `delayed-*` headers say about a record that has arrived."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from delay_plugin.protocol import names
from delay_plugin.protocol.instants import LAST_MS
from delay_plugin.protocol.zones import EPOCH, MILLISECOND


@dataclass(frozen=True, slots=True)
class Delivery:
    """A delivery has `delivery_id` and `due_ms`; a dead letter has `error`, `error_message` and `source`."""

    delivery_id: str | None
    due_ms: int | None
    id: str | None
    error: str | None
    error_message: str | None
    source: str | None

    @property
    def due(self) -> datetime | None:
        """In UTC. None also for a dead letter due after the calendar's end."""
        return None if self.due_ms is None or self.due_ms > LAST_MS else EPOCH + self.due_ms * MILLISECOND


def read_delivery(
    headers: Mapping[str, str | bytes | None] | Iterable[tuple[str, str | bytes | None]] | None,
) -> Delivery | None:
    """From any client's headers. None if the record did not come from a worker."""
    found = {
        name: value if isinstance(value, str) else value.decode(errors="replace")
        for name, value in dict(headers or ()).items()
        if name in names.DELAYED_NAMES and value is not None
    }
    if names.DELAYED_DELIVERY_ID not in found and names.DELAYED_ERROR not in found:
        return None
    due = found.get(names.DELAYED_DUE, "")
    return Delivery(
        delivery_id=found.get(names.DELAYED_DELIVERY_ID),
        due_ms=int(due) if due.isdecimal() and len(due) < 20 else None,
        id=found.get(names.DELAYED_ID),
        error=found.get(names.DELAYED_ERROR),
        error_message=found.get(names.DELAYED_ERROR_MESSAGE),
        source=found.get(names.DELAYED_SOURCE),
    )
