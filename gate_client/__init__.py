"""The SDK of Gate: human approval, budgets and an audit log for the tool calls of AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gate_client.errors import (
    AlreadyUsed,
    BadArguments,
    Blocked,
    Cancelled,
    ConfigError,
    Denied,
    Expired,
    GateError,
    InvalidToken,
    Pending,
    Refused,
    RequestError,
    Unavailable,
)

if TYPE_CHECKING:
    from gate_client.arguments import snapshot
    from gate_client.client import AsyncGate, Gate
    from gate_client.models import Call, Grant, Run
    from gate_client.session import run_id
    from gate_client.toolbox import AsyncToolbox, Toolbox, ToolError

# Loaded on first use: the service and the command line import this package too.
_HOMES = {
    "AsyncGate": "client",
    "AsyncToolbox": "toolbox",
    "Call": "models",
    "Gate": "client",
    "Grant": "models",
    "Run": "models",
    "ToolError": "toolbox",
    "Toolbox": "toolbox",
    "run_id": "session",
    "snapshot": "arguments",
}

__all__ = [
    "AlreadyUsed", "AsyncGate", "AsyncToolbox", "BadArguments", "Blocked", "Call", "Cancelled", "ConfigError",
    "Denied", "Expired", "Gate", "GateError", "Grant", "InvalidToken", "Pending", "Refused", "RequestError",
    "Run", "ToolError", "Toolbox", "Unavailable", "run_id", "snapshot",
]  # fmt: skip

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
