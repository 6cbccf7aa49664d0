"""A loopback proxy in front of one broker, which loses chosen requests or their answers."""

import socket
import struct
import threading
from contextlib import suppress
from enum import Enum

from delay_plugin.dev.ports import LOOPBACK, free_port

FETCH, LIST_OFFSETS, END_TXN = 1, 2, 26
# Size, API key, version, correlation id, length of the client id.
_HEAD = struct.Struct(">ihhih")


class Fate(Enum):
    # The connection is closed in place of the request.
    CUT = "cut"
    # The broker gets the request. Nothing more comes back on this connection.
    UNANSWERED = "unanswered"


class Proxy:
    """Set `broker_port`, then add to `rules` functions of (client id, API key) that return a `Fate` or None."""

    def __init__(self):
        self.port, self.broker_port = free_port(), None
        self.rules = []
        self._muted = set()
        self._server = socket.create_server((LOOPBACK, self.port))
        _spawn(self._accept)

    def cut_muted(self):
        while self._muted:
            _hang_up(self._muted.pop())

    def close(self):
        _hang_up(self._server)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _spawn(self._requests, self._server.accept()[0])

    def _requests(self, client):
        with suppress(OSError), client, socket.create_connection((LOOPBACK, self.broker_port)) as broker:
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = _spawn(self._answers, broker, client)
            with suppress(OSError), client.makefile("rb") as stream:
                while len(head := stream.read(_HEAD.size)) == _HEAD.size:
                    size, api, _, _, name_bytes = _HEAD.unpack(head)
                    body = stream.read(size + 4 - _HEAD.size)
                    fates = {rule(body[:name_bytes].decode(errors="replace"), api) for rule in list(self.rules)}
                    if Fate.CUT in fates:
                        break
                    if Fate.UNANSWERED in fates:
                        self._muted.add(client)
                    broker.sendall(head + body)
            _hang_up(broker)
            answers.join()

    def _answers(self, broker, client):
        with suppress(OSError):
            while data := broker.recv(1 << 18):
                if client not in self._muted:
                    client.sendall(data)
        _hang_up(client)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
