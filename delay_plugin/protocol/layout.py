"""What follows from a record's header names alone. A producer sends the same names again and again."""

from collections.abc import Sequence
from dataclasses import dataclass

from delay_plugin.protocol import names
from delay_plugin.protocol.plan import bad_header
from delay_plugin.protocol.text import quote
from delay_plugin.protocol.times import READERS, Reader


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """Names here are spelled as the producer spelled them, unless said otherwise."""

    # Lower-case name to the producer's spelling.
    spelled: dict[str, str]
    # One header is there in two spellings, so only the order of the records' headers says which counts.
    respelled: bool
    # Those of `names.CONSTANTS` that are present. The target is the first.
    constants: tuple[str, ...]
    # Set if there is exactly one time header.
    read_time: Reader | None
    time_name: str
    id_name: str | None
    end_name: str | None
    ours: frozenset[str]
    not_theirs: frozenset[str]
    size_bytes: int

    def fields[T](self, headers: Sequence[tuple[str, T]]) -> dict[str, T]:
        """The last value of each header."""
        if self.respelled:
            return {self.spelled.get(name.lower(), name): value for name, value in headers}
        return dict(headers)

    def split[T](self, headers: Sequence[tuple[str, T]]) -> tuple[list[tuple[str, T]], list[tuple[str, T]]]:
        """The `delay-*` headers and the user's own. Those from an earlier trip are in neither."""
        ours, theirs = [], []
        for header in headers:
            if header[0] in self.ours:
                ours.append(header)
            elif header[0] not in self.not_theirs:
                theirs.append(header)
        return ours, theirs


def read_layout(sent_names: tuple[str, ...]) -> Layout:
    """From the distinct names, in order."""
    ours = [name for name in sent_names if name.lower() in names.REQUEST_NAMES]
    stale = [name for name in sent_names if name.lower() in names.DELAYED_NAMES]
    not_theirs = frozenset(ours + stale)
    for name in sent_names:
        if name not in not_theirs and (header := names.meant(name)):
            raise bad_header(f"{quote(name)} looks like a typo of {header}; correct it, or rename it if it is yours")
    spelled = {name.lower(): name for name in ours}
    if names.TARGET not in spelled:
        raise bad_header(f"{names.TARGET} is missing; set it to the topic to deliver to")
    for name in (names.COUNT, names.END):
        if name in spelled and names.EVERY not in spelled and names.CRON not in spelled:
            raise bad_header(f"{name} is set on a timer that does not repeat; add {names.EVERY} or {names.CRON}")
    times = [name for name in names.TIMES if name in spelled]
    return Layout(
        spelled=spelled,
        respelled=len(spelled) < len(ours),
        constants=tuple(spelled[name] for name in names.CONSTANTS if name in spelled),
        read_time=READERS[times[0]] if len(times) == 1 else None,
        time_name=spelled[times[0]] if times else "",
        id_name=spelled.get(names.ID),
        end_name=spelled.get(names.END),
        ours=frozenset(ours),
        not_theirs=not_theirs,
        # A character takes up to four bytes, and a name about a hundred more in a cache's key and in these sets.
        size_bytes=1000 + sum(4 * len(name) + 100 for name in sent_names),
    )
