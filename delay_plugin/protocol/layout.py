"""What follows from a record's header names alone. A producer sends the same names again and again."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

from delay_plugin.protocol import names
from delay_plugin.protocol.plan import Values, bad_header
from delay_plugin.protocol.text import quote
from delay_plugin.protocol.times import READERS, Reader


@dataclass(frozen=True, slots=True)
class Layout:
    """Names here are spelled as the producer spelled them, unless said otherwise."""

    # Lower-case name to the producer's spelling.
    spelled: dict[str, str]
    # One header is there in two spellings, so only the order of the records' headers says which counts.
    respelled: bool
    # Which of `names.CONSTANTS` are present, one bit each, and a getter for their values.
    constant_bits: int
    constants: Callable[[Values], object]
    # Set if there is exactly one time header.
    read_time: Reader | None
    time_name: str
    id_name: str | None
    # None if the record has no other headers than these.
    ours: frozenset[str] | None
    not_theirs: frozenset[str]
    # Where our headers and the user's lie, if each kind is in one piece and there is no third.
    pieces: tuple[slice, slice] | None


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
    times = [name for name in names.TIMES if name in spelled]
    return Layout(
        spelled=spelled,
        respelled=len(spelled) < len(ours),
        constant_bits=sum(1 << bit for bit, name in enumerate(names.CONSTANTS) if name in spelled),
        constants=itemgetter(*(spelled[name] for name in names.CONSTANTS if name in spelled)),
        read_time=READERS[times[0]] if len(times) == 1 else None,
        time_name=spelled[times[0]] if times else "",
        id_name=spelled.get(names.ID),
        ours=frozenset(ours) if len(ours) < len(sent_names) else None,
        not_theirs=not_theirs,
        pieces=None if stale else _pieces(sent_names, tuple(ours)),
    )


def _pieces(sent_names: tuple[str, ...], ours: tuple[str, ...]) -> tuple[slice, slice] | None:
    count = len(ours)
    if sent_names[:count] == ours:
        return slice(count), slice(count, None)
    if sent_names[-count:] == ours:
        return slice(-count, None), slice(-count)
    return None
