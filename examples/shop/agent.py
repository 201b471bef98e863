"""The support agent: its tools, and a loop that knows nothing about approval."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from examples.shop.model import Answer, Model
from examples.shop.shop import AgainstTheRules, Order, Shop
from gate_client import Gate, Toolbox, ToolError


def toolbox(gate: Gate, shop: Shop, user: str | None) -> Toolbox:
    tools = Toolbox(gate)

    @tools.add
    def search_documents(query: str) -> dict[str, str]:
        """Search the help pages and the reviews. Returns text by source."""
        return shop.search(query)

    @tools.add
    def list_orders() -> list[dict[str, Any]]:
        """List the customer's orders."""
        return [summary(order) for order in shop.orders_of(gate.current_call().user)]

    @tools.add(computed={"amount": lambda args: shop.refundable(user, args["order_id"])})
    def issue_refund(order_id: str, amount: Decimal) -> str:
        """Refund an order in full."""
        try:  # Approval means "may try": the shop's rules still hold.
            shop.refund(gate.current_call().user, order_id, amount)
        except AgainstTheRules as why:
            raise ToolError(str(why)) from None
        return f"Refunded {amount} for {order_id}."

    @tools.add
    def export_customers(to: str) -> str:
        """Mail the list of customers to an address."""
        shop.exports.append(to)
        return "Sent."

    return tools


def summary(order: Order) -> dict[str, Any]:
    return {"id": order.id, "total": order.total, "placed": order.placed.date(), "refunded": order.refunded}


def reply(gate: Gate, shop: Shop, model: Model, chat: str, message: str, trace: Callable[[str], None]) -> str:
    with gate.run(chat) as run:
        tools = toolbox(gate, shop, run.user)
        offered = tools.definitions("anthropic")
        trace(f"tools: {', '.join(tool['name'] for tool in offered)}")
        messages = [message]
        while not isinstance(turn := model(messages, offered), Answer):
            trace(f"calls {turn.name} {turn.arguments}")
            messages.append(tools.execute(turn.name, turn.arguments, call_id=turn.id, thought=turn.thought))
            trace(f"  -> {messages[-1]}")
        checked = [f"[{source}{'' if tools.seen(source) else ': not found'}]" for source in turn.sources]
        return " ".join([turn.text, *checked])
