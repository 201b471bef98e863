"""Gate as a Pydantic AI capability."""

import math
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic_ai import ApprovalRequired, ModelResponse, RunContext, ToolFailed, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from gate_client import AsyncGate, Gate
from gate_client.integrations.attempt import Attempt, NotRun, refuse_decorated


@dataclass
class GateCapability(AbstractCapability[Any]):
    """A call that is undecided after `wait` seconds ends the run with `DeferredToolRequests`.

    The tools named in `exempt` do not go through Gate.
    """

    gate: Gate | AsyncGate
    _: KW_ONLY
    wait: float = math.inf
    exempt: Collection[str] = ()

    def __post_init__(self) -> None:
        self.exempt = {self.exempt} if isinstance(self.exempt, str) else set(self.exempt)

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a client, so no agent spec can name it."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # Not `wrap_tool_execute`: `before_tool_execute` hooks run inside that, and may change the arguments.
        return _GatedToolset(toolset, self)


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    options: GateCapability

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name in self.options.exempt:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        refuse_decorated(name, _function_of(tool))
        # Some models number their calls from 0 in every response, so the call's id alone is not enough.
        responses = [
            message
            for message in ctx.messages
            if isinstance(message, ModelResponse)
            and any(call.tool_call_id == ctx.tool_call_id for call in message.tool_calls)
        ]
        call_id = f"{ctx.conversation_id}/{len(responses)}/{ctx.tool_call_id}"
        thought = responses[-1].text if responses else None
        attempt = Attempt(self.options.gate, name, tool_args, call_id, ctx.conversation_id, thought)
        try:
            return await attempt.arun(
                lambda values: self.wrapped.call_tool(name, values, ctx, tool), self.options.wait, _outcome
            )
        except NotRun as refusal:
            if refusal.pause:  # whatever `ctx.tool_call_approved` claims
                raise ApprovalRequired(refusal.pause) from None
            raise ToolFailed(refusal.for_model) from None


def _function_of(tool: object) -> object:
    """The Python function behind a tool, if it has one."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


def _outcome(result: object) -> tuple[Any, object]:
    return "succeeded", result.return_value if isinstance(result, ToolReturn) else result
