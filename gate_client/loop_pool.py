"""One event loop's connections to the service.

httpx's own pool looks at every connection on every request, and so slows as it grows. Here each transport
holds one connection, and idle ones wait on a stack.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator
from contextlib import nullcontext

import httpx

from gate_client.connections import CONNECT_TIMEOUT, KEEP_ALIVE, MAX_IDLE
from gate_client.exchange import NoReply, Reply, Send

_LIMITS = httpx.Limits(keepalive_expiry=KEEP_ALIVE)


class LoopPool:
    def __init__(self, url: str, tls: ssl.SSLContext) -> None:
        self._url, self._tls = url, tls
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._in_flight = asyncio.Semaphore(MAX_IDLE)  # a burst reuses connections; long polls do not count
        self._closer = _close_at_shutdown(self._idle)

    async def send(self, send: Send) -> Reply:
        timeouts = {
            "connect": min(send.timeout, CONNECT_TIMEOUT),
            "read": send.timeout,
            "write": send.timeout,
        }
        request = httpx.Request(
            send.method, self._url + send.path, headers=send.headers, content=send.body,
            extensions={"timeout": timeouts},
        )  # fmt: skip
        async with nullcontext() if send.long_poll else self._in_flight:
            idle = self._idle
            transport = idle.pop() if idle else httpx.AsyncHTTPTransport(self._tls, limits=_LIMITS)
            try:
                response = await transport.handle_async_request(request)
                reply = Reply(response.status_code, await response.aread())
            except BaseException as error:
                await transport.aclose()
                if isinstance(error, httpx.ConnectError | OSError):
                    raise NoReply(str(error)) from None
                if isinstance(error, httpx.HTTPError):
                    raise NoReply(type(error).__name__) from None  # its message may quote what was received
                raise
            if len(idle) < MAX_IDLE:
                idle.append(transport)
            else:
                await transport.aclose()
            return reply

    async def close_with_loop(self) -> None:
        await anext(self._closer)

    async def close(self) -> None:
        await _close_all(self._idle)


async def _close_at_shutdown(idle: list[httpx.AsyncHTTPTransport]) -> AsyncGenerator[None]:
    """An event loop has no shutdown hook, but it does finish its suspended generators."""
    try:
        yield
    finally:
        await _close_all(idle)


async def _close_all(idle: list[httpx.AsyncHTTPTransport]) -> None:
    while idle:
        await idle.pop().aclose()
