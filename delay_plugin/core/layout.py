"""What the core must know of the deployment's own topics."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Layout:
    partitions: int
    # Kafka's topic ids. A new id under the same name means that the topic was deleted and made again.
    input_id: str
    changelog_id: str
    control_id: str
    input_max_bytes: int
    changelog_max_bytes: int
    control_max_bytes: int
    dlq_max_bytes: int
