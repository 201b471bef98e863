"""Connections to the service, kept apart for each process and each event loop.

httpx's own pool looks at every connection on every request, and so slows as it grows. Here each transport
holds one connection and idle ones wait on a stack. Bare transports also read no proxy variables, keep no
cookies and follow no redirects, so the API key goes to the configured address alone.
"""

import os
import ssl
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import httpx

from gate_client.exchange import NoReply, Reply, Send

if TYPE_CHECKING:
    import asyncio

MAX_IDLE = 64
MAX_IN_FLIGHT = 64  # for each event loop, long polls aside
KEEP_ALIVE = 4.0  # servers commonly close an idle connection after 5 s
CONNECT_TIMEOUT = 5.0


class Connections:
    def __init__(self, url: str, tls: ssl.SSLContext | None, proxy: str | None) -> None:
        self._url, self._tls, self._proxy = url, tls, proxy
        # A forked child leaves its parent's entries untouched: they share sockets.
        self._idle: dict[int, list[httpx.HTTPTransport]] = {}
        self._loops: dict[tuple[int, asyncio.AbstractEventLoop], _LoopPool] = {}

    @cached_property
    def _options(self) -> dict[str, Any]:
        # Loading the CA bundle takes longer than all the rest of a client's start.
        secure = self._url.lower().startswith("https:")
        tls = self._tls or (httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        return {"verify": tls, "proxy": self._proxy, "limits": httpx.Limits(keepalive_expiry=KEEP_ALIVE)}

    def send(self, send: Send) -> Reply:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            transport = idle.pop()
        except IndexError:
            transport = httpx.HTTPTransport(**self._options)
        try:
            response = transport.handle_request(_request(send))
            reply = Reply(response.status_code, response.read())
        except BaseException as error:
            transport.close()
            raise _translated(error) from None
        if len(idle) < MAX_IDLE:
            idle.append(transport)
        else:
            transport.close()
        return reply

    async def asend(self, send: Send) -> Reply:
        pool = await self._pool()
        async with nullcontext() if send.long_poll else pool.in_flight:
            transport = pool.idle.pop() if pool.idle else httpx.AsyncHTTPTransport(**self._options)
            try:
                response = await transport.handle_async_request(_request(send))
                reply = Reply(response.status_code, await response.aread())
            except BaseException as error:
                await transport.aclose()
                raise _translated(error) from None
            if len(pool.idle) < MAX_IDLE:
                pool.idle.append(transport)
            else:
                await transport.aclose()
            return reply

    async def _pool(self) -> "_LoopPool":
        import asyncio

        key = os.getpid(), asyncio.get_running_loop()
        if key not in self._loops:
            for other in list(self._loops):
                if other[1].is_closed():
                    self._loops.pop(other, None)
            self._loops[key] = _LoopPool(asyncio.Semaphore(MAX_IN_FLIGHT))
            await anext(self._loops[key].closer)
        return self._loops[key]

    def close(self) -> None:
        for transport in self._idle.pop(os.getpid(), []):
            transport.close()

    async def aclose(self) -> None:
        self.close()
        await _close_all((await self._pool()).idle)

    def __del__(self) -> None:
        self.close()


class _LoopPool:
    def __init__(self, in_flight: "asyncio.Semaphore") -> None:
        self.in_flight = in_flight
        self.idle: list[httpx.AsyncHTTPTransport] = []
        self.closer = _close_at_shutdown(self.idle)


async def _close_at_shutdown(idle: list[httpx.AsyncHTTPTransport]) -> AsyncGenerator[None]:
    """An event loop has no shutdown hook, but it does finish its suspended generators."""
    try:
        yield
    finally:
        await _close_all(idle)


async def _close_all(idle: list[httpx.AsyncHTTPTransport]) -> None:
    while idle:
        await idle.pop().aclose()


def _request(send: Send) -> httpx.Request:
    timeouts = {"connect": min(send.timeout, CONNECT_TIMEOUT), "read": send.timeout, "write": send.timeout}
    return httpx.Request(
        send.method, send.url, headers=send.headers, content=send.body, extensions={"timeout": timeouts}
    )


def _translated(error: BaseException) -> BaseException:
    if isinstance(error, httpx.ConnectError):
        return NoReply(str(error))
    if isinstance(error, httpx.HTTPError | httpx.InvalidURL | OSError):
        return NoReply(type(error).__name__)  # the message may quote what was sent or received
    return error
