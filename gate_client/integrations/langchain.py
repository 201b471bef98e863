"""Gate as LangChain middleware, which also fits LangGraph's `ToolNode`.

LangChain has no public hook between validating arguments and calling the function, so this module uses a
few private names of `BaseTool`.
"""

import math
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from gate_client import AsyncGate, Gate
from gate_client.integrations.attempt import Attempt, NotRun, Values, refuse_decorated

Result = ToolMessage | Command[Any]


class GateMiddleware(AgentMiddleware[Any, Any, Any]):
    """List it last. A call that is undecided after `wait` seconds interrupts the graph.

    The tools named in `exempt` do not go through Gate.
    """

    def __init__(
        self, gate: Gate | AsyncGate, *, wait: float = math.inf, exempt: Collection[str] = ()
    ) -> None:
        self.gate, self.wait = gate, wait
        self.exempt = {exempt} if isinstance(exempt, str) else set(exempt)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        return handler(self._gated(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        return await handler(self._gated(request))

    def _gated(self, request: ToolCallRequest) -> ToolCallRequest:
        """Gate steps in as the tool is invoked: validation needs the injected arguments, which come late."""
        tool = request.tool
        if tool is None or tool.name in self.exempt:  # LangGraph answers for an unknown tool itself
            return request
        refuse_decorated(tool.name, getattr(tool, "func", tool._run), getattr(tool, "coroutine", tool._arun))

        def invoke(call: ToolCall, config: RunnableConfig) -> Any:
            try:
                attempt, pinned = self._validate(request, tool, call)
            except Exception as error:
                return _invalid(tool, call, error)
            try:
                return attempt.run(lambda values: pinned(values).invoke(call, config), self.wait, _outcome)
            except NotRun as refusal:
                return _answer(call, refusal)

        async def ainvoke(call: ToolCall, config: RunnableConfig) -> Any:
            try:
                attempt, pinned = self._validate(request, tool, call)
            except Exception as error:
                return _invalid(tool, call, error)
            try:
                return await attempt.arun(
                    lambda values: pinned(values).ainvoke(call, config), self.wait, _outcome
                )
            except NotRun as refusal:
                return _answer(call, refusal)

        return request.override(tool=_with(tool, invoke=invoke, ainvoke=ainvoke))

    def _validate(
        self, request: ToolCallRequest, tool: BaseTool, call: ToolCall
    ) -> tuple[Attempt, Callable[[Values], BaseTool]]:
        """The attempt, and a tool that takes its values as they are: a second validation could differ."""
        args, kwargs = tool._to_args_and_kwargs(dict(call["args"]), call["id"])
        positional = dict(zip(tool.args, args, strict=True)) if args else {}
        # LangChain hides some parameters by name alone. What the model sent under such a name is shown.
        sent = {name for name, value in request.tool_call["args"].items() if call["args"].get(name) is value}
        visible = tool._filter_injected_args(kwargs).keys() | sent
        named = {name: value for name, value in kwargs.items() if name in visible}
        unfilled = {} if tool.args_schema or args else _defaults(tool)

        def pinned(values: Values) -> BaseTool:
            parsed = (
                tuple(values[name] for name in positional),
                kwargs | {name: values[name] for name in named},
            )
            return _with(tool, _to_args_and_kwargs=lambda *_: parsed)

        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        message = _message_of(request)
        # Some models number their calls from 0 in every message, so the call's id alone is not enough.
        call_id = f"{thread}/{message and message.id}/{call['id']}"
        values = unfilled | positional | named
        return Attempt(
            self.gate, tool.name, values, call_id, thread, message.text if message else None
        ), pinned


def _with(tool: BaseTool, **methods: object) -> BaseTool:
    """A copy with other methods. The body stays bound to the original, which may keep state."""
    twin = tool.model_copy()
    vars(twin).update({"_run": tool._run, "_arun": tool._arun} | methods)
    return twin


def _defaults(tool: BaseTool) -> Values:
    return {name: field["default"] for name, field in tool.args.items() if "default" in field}


def _message_of(request: ToolCallRequest) -> AIMessage | None:
    state = request.state
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    for message in reversed(messages if isinstance(messages, list) else []):
        if isinstance(message, AIMessage) and any(
            call["id"] == request.tool_call["id"] for call in message.tool_calls
        ):
            return message
    return None


def _invalid(tool: BaseTool, call: ToolCall, error: Exception) -> Any:
    """Let the tool treat bad arguments in its usual way, with no path to its body."""

    def fail(*_: object, **__: object) -> None:
        raise error

    failing = _with(tool, _to_args_and_kwargs=fail, _run=fail)
    return BaseTool.run(failing, call["args"], tool_call_id=call["id"])


def _answer(call: ToolCall, refusal: NotRun) -> ToolMessage:
    # `interrupt` returns each value that the graph was resumed with, then raises. None of them is a yes.
    while refusal.pause:
        interrupt(refusal.pause)
    return ToolMessage(refusal.for_model, name=call["name"], tool_call_id=call["id"], status="error")


def _outcome(result: object) -> tuple[Any, object]:
    if isinstance(result, ToolMessage):
        return "failed" if result.status == "error" else "succeeded", result.content
    return "succeeded", None  # a Command holds the graph's state, which is not the tool's result
