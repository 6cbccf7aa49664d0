"""The engine's process. Its settings come on standard input, and it stops when that closes, however the app ended."""

import os
import pickle
import signal
import sys
import threading


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    # First, since the app may have found this package, or its token function, on a path of its own.
    sys.path[:] = pickle.load(sys.stdin.buffer)
    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()

    from delay_plugin.worker.processes import serve

    serve(settings)


if __name__ == "__main__":
    main()
