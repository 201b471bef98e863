"""Connections to the service, kept apart for each process and each event loop.

No connection reads a proxy variable, keeps a cookie or follows a redirect, so the API key goes to the
configured address alone.
"""

import http.client
import os
import selectors
import ssl
import time
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gate_client.exchange import NoReply, Reply, Send

if TYPE_CHECKING:
    import asyncio

    from gate_client.loop_pool import LoopPool

MAX_IDLE = 64
KEEP_ALIVE = 4.0  # servers commonly close an idle connection after 5 s
CONNECT_TIMEOUT = 5.0


class Connections:
    """Blocking requests use the standard library, which spares a short-lived process httpx's import."""

    def __init__(self, url: str, tls: ssl.SSLContext | None) -> None:
        self._address, self._given_tls = urlsplit(url), tls
        # A forked child never uses its parent's entries: they share sockets.
        self._idle: dict[int, list[tuple[http.client.HTTPConnection, float]]] = {}
        self._loops: dict[tuple[int, asyncio.AbstractEventLoop], LoopPool] = {}

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        if self._address.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, and loads no certificates
        import httpx

        return self._given_tls or httpx.create_ssl_context()

    def send(self, send: Send) -> Reply:
        idle = self._idle.setdefault(os.getpid(), [])
        connection = _reusable(idle) or self._connection(min(send.timeout, CONNECT_TIMEOUT))
        try:
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(send.timeout)
            connection.request(send.method, self._address.path + send.path, send.body or None, send.headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.read())
        except BaseException as error:
            connection.close()
            if isinstance(error, http.client.HTTPException):
                raise NoReply(type(error).__name__) from None  # its message may quote what was received
            if isinstance(error, OSError):
                raise NoReply(str(error)) from None
            raise
        if connection.sock is not None and len(idle) < MAX_IDLE:
            idle.append((connection, time.monotonic()))
        else:
            connection.close()
        return reply

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        if self._address.scheme == "http":
            return http.client.HTTPConnection(self._address.netloc, timeout=timeout)
        return http.client.HTTPSConnection(self._address.netloc, timeout=timeout, context=self._tls)

    async def loop_pool(self) -> "LoopPool":
        import asyncio

        key = os.getpid(), asyncio.get_running_loop()
        if key not in self._loops:
            from gate_client.loop_pool import LoopPool

            for other in list(self._loops):
                if other[1].is_closed():
                    self._loops.pop(other, None)
            self._loops[key] = LoopPool(self._address, self._tls)
            await self._loops[key].close_with_loop()
        return self._loops[key]

    def close(self) -> None:
        while self._idle:
            for connection, _ in self._idle.popitem()[1]:
                connection.close()  # this process's descriptor only; nothing is sent

    def __del__(self) -> None:
        self.close()


def _reusable(idle: list[tuple[http.client.HTTPConnection, float]]) -> http.client.HTTPConnection | None:
    while True:
        try:
            connection, since = idle.pop()
        except IndexError:
            return None
        if time.monotonic() - since < KEEP_ALIVE:
            with selectors.DefaultSelector() as selector:
                selector.register(connection.sock, selectors.EVENT_READ)
                if not selector.select(0):  # readable while idle means that the server has hung up
                    return connection
        connection.close()
