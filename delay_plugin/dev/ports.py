"""Ports on loopback."""

import random
import socket

LOOPBACK = "127.0.0.1"

# Below the range that outgoing connections draw from, so none of them takes the port of a restarting broker.
_candidates = iter(random.SystemRandom().sample(range(15_000, 32_000), 17_000))


def is_free(port: int, host: str = LOOPBACK) -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A port that nothing listens on and that this process has not been given before."""
    return next(filter(is_free, _candidates))
