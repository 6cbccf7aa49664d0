"""What one partition contributes to one transaction."""

from collections import Counter
from dataclasses import dataclass, field

from delay_plugin.core.outgoing import Delivery, Record, dead_letter
from delay_plugin.protocol.refusal import Refusal
from delay_plugin.wheel.rows import Changes
from delay_plugin.wheel.timer import Timer


@dataclass(slots=True)
class Batch:
    partition: int
    # The input topic and partition, as dead letters name them.
    source: str
    id_prefix: bytes
    letter_max_bytes: int
    deliveries: list[Delivery] = field(default_factory=list)
    letters: list[Record] = field(default_factory=list)
    control: list[Record] = field(default_factory=list)
    changelog: Changes = field(default_factory=dict)
    # The group offset to commit, and how many transactions the partition will then have had.
    next_offset: int = 0
    commits: int = 0
    admitted_weight: int = 0
    # By target and outcome: scheduled, delivered, cancelled, replaced, or a dead letter's code. The target is empty
    # for a record that names none that is allowed and exists.
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    # How many timers a cancel or replace from another partition removed.
    strays: int = 0
    # By target and sequence: the timers that were held back because the broker had refused them.
    set_aside: list[tuple[str, int]] = field(default_factory=list)

    def refuse(self, target: str, timer: Timer, refusal: Refusal) -> None:
        self.letters.append(dead_letter(timer, refusal, self.source, self.letter_max_bytes))
        self.outcomes[target, refusal.code.value] += 1

    def deliver(self, target: str, timers: list[Timer]) -> None:
        if timers:
            self.deliveries.append(Delivery(target, timers, self.id_prefix))
            self.outcomes[target, "delivered"] += len(timers)
