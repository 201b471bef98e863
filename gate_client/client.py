"""`Gate` and `AsyncGate`: the same flows behind two drivers."""

import functools
import ssl
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import AbstractContextManager
from contextvars import Token
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast, overload

from gate_client import context as ambient
from gate_client import flow, oversight, runs, steps
from gate_client.connections import Connections
from gate_client.drivers import adrive, drive
from gate_client.errors import GateError
from gate_client.exchange import Flow
from gate_client.models import Grant, Run
from gate_client.session import Session
from gate_client.signatures import Binder

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Client")
Function = TypeVar("Function", bound=Callable[..., Any])


class Client:
    """What `Gate` and `AsyncGate` share. One client serves any number of threads, tasks and forks."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        wait: float | None = None,
        timeout: float = 10,
        retry_for: float = 10,
        allow_plain_http: bool = False,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """
        url, api_key: by default GATE_URL and GATE_API_KEY.
        wait: seconds that a call waits for a person before it raises `Pending`; by default until decided.
        timeout: seconds for one request.
        retry_for: seconds for which a failing request is repeated before it raises `Unavailable`.
        tls: for a private certificate authority or a client certificate.
        """
        self._session = Session(
            url, api_key, wait=wait, timeout=timeout, retry_for=retry_for, allow_plain_http=allow_plain_http
        )
        self._connections = Connections(self._session.url, tls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    @property
    def url(self) -> str:
        return self._session.url

    @property
    def sync(self) -> "Gate":
        """This client with blocking methods."""
        return self._as(Gate)

    @property
    def aio(self) -> "AsyncGate":
        """This client with awaitable methods."""
        return self._as(AsyncGate)

    def _as(self, kind: type[C]) -> C:
        twin = object.__new__(kind)
        twin._session, twin._connections = self._session, self._connections
        return twin

    def run(
        self, id: str | None = None, *, role: str | None = None, budget: runs.Budget | None = None
    ) -> "RunScope":
        """For `with` or `async with`: open or join a run, to which the calls inside belong."""
        return RunScope(self, functools.partial(runs.join_run, self._session, id, role=role, budget=budget))

    def current_run(self) -> str | None:
        """The id of the enclosing `gate.run`, if any."""
        return self._session.run.get()

    def current_call(self) -> Grant:
        """Inside a tool's body: whose call this is, who approved it and what it may reach."""
        if grant := ambient.grant.get():
            return grant
        raise GateError("current_call() works only inside the body of a gated tool.", code="no_current_call")

    def token(self, token: str | None) -> AbstractContextManager[None]:
        """For `with`: the token that a `require_token` function inside redeems."""
        return ambient.setting(ambient.token, token)

    @overload
    def tool(self, function: Function, /) -> Function: ...
    @overload
    def tool(
        self, /, *, name: str | None = None, wait: float | None = None, context: Collection[str] = ()
    ) -> Callable[[Function], Function]: ...
    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        wait: float | None = None,
        context: Collection[str] = (),
    ) -> Any:
        """Make each call of a function propose, wait, redeem, run and report.

        Parameters named in `context` are passed on as they are, and neither shown nor hashed.
        """

        def gated(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flow[Any]:
            shown, body = binder.bind(args, kwargs)
            grant = yield from flow.start(self._session, binder.name, shown, wait=wait)
            return (yield from flow.perform(self._session, grant, body))

        decorate = functools.partial(self._wrap, gated, name, context)
        return decorate if function is None else decorate(function)

    @overload
    def require_token(self, function: Function, /) -> Function: ...
    @overload
    def require_token(
        self, /, *, name: str | None = None, context: Collection[str] = ()
    ) -> Callable[[Function], Function]: ...
    def require_token(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        context: Collection[str] = (),
    ) -> Any:
        """Make each call of a function redeem the token of the enclosing `gate.token`, run and report."""

        def gated(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flow[Any]:
            shown, body = binder.bind(args, kwargs, omit_unpassed_none=True)
            grant = yield from steps.redeem(self._session, ambient.token.get(), binder.name, shown)
            return (yield from flow.perform(self._session, grant, body))

        decorate = functools.partial(self._wrap, gated, name, context)
        return decorate if function is None else decorate(function)

    def _wrap(
        self,
        gated: Callable[[Binder, tuple[Any, ...], dict[str, Any]], Flow[Any]],
        name: str | None,
        context: Collection[str],
        function: Any,
    ) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(self._wrap(gated, name, context, function.__func__))
        binder = Binder(function, name, context)

        def blocking(*args: Any, **kwargs: Any) -> Any:
            return drive(self._connections, gated(binder, args, kwargs))

        async def awaitable(*args: Any, **kwargs: Any) -> Any:
            return await adrive(self._connections, gated(binder, args, kwargs))

        wrapper = functools.wraps(function)(awaitable if binder.is_async else blocking)
        vars(wrapper)["gate_tool"] = binder.name
        return wrapper


class RunScope:
    """Leaving the block does not end the run: a conversation joins it again on its next turn."""

    def __init__(self, client: Client, join: Callable[[], Flow[Run]]) -> None:
        self._client, self._join = client, join
        self._entered: list[Token[str | None]] = []

    def __enter__(self) -> Run:
        return self._enter(drive(self._client._connections, self._join()))

    async def __aenter__(self) -> Run:
        return self._enter(await adrive(self._client._connections, self._join()))

    def _enter(self, run: Run) -> Run:
        self._entered.append(self._client._session.run.set(run.id))
        return run

    def __exit__(self, *_: object) -> None:
        self._client._session.run.reset(self._entered.pop())

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def _blocking(step: Callable[Concatenate[Session, P], Flow[T]]) -> Callable[Concatenate[Client, P], T]:
    def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(self._connections, step(self._session, *args, **kwargs))

    return functools.wraps(step)(method)


def _awaitable(
    step: Callable[Concatenate[Session, P], Flow[T]],
) -> Callable[Concatenate[Client, P], Coroutine[Any, Any, T]]:
    async def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await adrive(self._connections, step(self._session, *args, **kwargs))

    return functools.wraps(step)(method)


class Gate(Client):
    """The client with blocking methods."""

    execute = _blocking(flow.execute)
    start = _blocking(flow.start)
    propose = _blocking(steps.propose)
    get = _blocking(steps.get)
    wait = _blocking(steps.wait)
    redeem = _blocking(steps.redeem)
    report = _blocking(steps.report)
    cancel = _blocking(steps.cancel)
    open_run = _blocking(runs.open_run)
    end_run = _blocking(runs.end_run)
    allowed_tools = _blocking(runs.allowed_tools)
    proxy_env = _blocking(runs.proxy_env)
    calls = _blocking(oversight.calls)
    pending = _blocking(oversight.pending)
    link = _blocking(oversight.link)
    approve = _blocking(oversight.approve)
    deny = _blocking(oversight.deny)
    pause = _blocking(oversight.pause)
    resume = _blocking(oversight.resume)

    def close(self) -> None:
        """Close idle connections. The client stays usable."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncGate(Client):
    """The client with awaitable methods, for asyncio."""

    start = _awaitable(flow.start)
    propose = _awaitable(steps.propose)
    get = _awaitable(steps.get)
    wait = _awaitable(steps.wait)
    redeem = _awaitable(steps.redeem)
    report = _awaitable(steps.report)
    cancel = _awaitable(steps.cancel)
    open_run = _awaitable(runs.open_run)
    end_run = _awaitable(runs.end_run)
    allowed_tools = _awaitable(runs.allowed_tools)
    proxy_env = _awaitable(runs.proxy_env)
    calls = _awaitable(oversight.calls)
    pending = _awaitable(oversight.pending)
    link = _awaitable(oversight.link)
    approve = _awaitable(oversight.approve)
    deny = _awaitable(oversight.deny)
    pause = _awaitable(oversight.pause)
    resume = _awaitable(oversight.resume)

    async def execute(
        self,
        tool: str,
        args: Mapping[str, Any],
        body: Callable[[dict[str, Any]], Awaitable[T]],
        *,
        run: str | None = None,
        call_id: str | None = None,
        thought: str | None = None,
        wait: float | None = None,
        outcome: flow.Judge | None = None,
    ) -> T:
        """Propose, wait, redeem, await `body` with the approved JSON arguments, and report."""
        whole = flow.execute(
            self._session, tool, args, body, run=run, call_id=call_id, thought=thought, wait=wait,
            outcome=outcome,
        )  # fmt: skip
        return cast(T, await adrive(self._connections, whole))

    async def close(self) -> None:
        """Close idle connections. The client stays usable."""
        self._connections.close()
        await (await self._connections.loop_pool()).close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
