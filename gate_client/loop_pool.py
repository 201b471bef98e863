"""One event loop's connections to the service.

httpx's own pool looks at every connection on every request, and so slows as it grows. Here each transport
holds one connection, and idle ones wait on a stack.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from urllib.parse import SplitResult

import httpx

from gate_client.connections import CONNECT_TIMEOUT, KEEP_ALIVE, MAX_IDLE
from gate_client.exchange import NoReply, Reply, Send

_LIMITS = httpx.Limits(keepalive_expiry=KEEP_ALIVE)


class LoopPool:
    def __init__(self, address: SplitResult, tls: ssl.SSLContext) -> None:
        self._url, self._prefix, self._tls = httpx.URL(address.geturl()), address.path, tls
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._in_flight = asyncio.Semaphore(MAX_IDLE)  # a burst reuses connections; long polls do not count
        self._closer = _close_at_shutdown(self._idle)

    async def send(self, send: Send) -> Reply:
        # `target` spares parsing a URL for each request, and one timer is cheaper than httpx's six.
        extensions = {"target": (self._prefix + send.path).encode(), "timeout": {"connect": CONNECT_TIMEOUT}}
        request = httpx.Request(
            send.method, self._url, headers=send.headers, content=send.body, extensions=extensions
        )
        async with nullcontext() if send.long_poll else self._in_flight:
            idle = self._idle
            transport = idle.pop() if idle else httpx.AsyncHTTPTransport(self._tls, limits=_LIMITS)
            try:
                async with asyncio.timeout(send.timeout):
                    response = await transport.handle_async_request(request)
                    reply = Reply(response.status_code, await response.aread())
            except BaseException as error:
                await transport.aclose()
                if isinstance(error, httpx.ConnectError | OSError):
                    raise NoReply(str(error) or type(error).__name__) from None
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
