"""`gate pause` and `gate resume`"""

from collections.abc import Awaitable, Callable

import click
from pydantic import ValidationError

from gate_client.models import Pause, Pauses
from gate_service.actions import pauses
from gate_service.actions.replicas import live_replicas
from gate_service.actions.service import Service
from gate_service.actions.transactions import Txn, transact
from gate_service.cli.operator import on_store, operator

_tool = click.option("--tool", help="Only this tool, or the tools that this glob matches.")
_agent = click.option("--agent", help="Only this agent.")


@click.command()
@_tool
@_agent
def pause(tool: str | None, agent: str | None) -> None:
    """Stop calls now, approved ones too. It holds on every replica when this command returns."""
    _switch(pauses.pause, tool, agent)


@click.command()
@_tool
@_agent
def resume(tool: str | None, agent: str | None) -> None:
    """Lift the pause that had the same options, or with none every pause."""
    _switch(pauses.resume, tool, agent)


def _switch(action: Callable[[Txn, Pause], Awaitable[Pauses]], tool: str | None, agent: str | None) -> None:
    try:
        what = Pause(tool=tool, agent=agent)
    except ValidationError as invalid:
        raise click.BadParameter(
            "that is not a name", param_hint=f"--{invalid.errors()[0]['loc'][0]}"
        ) from None

    async def work(service: Service) -> Pauses:
        if not await live_replicas(service):
            click.echo("No replica is running on this store. Check GATE_HOME and GATE_REDIS_URL.", err=True)
        return await transact(service, operator(), action, what)

    remaining = on_store(work).pauses
    for each in remaining:
        click.echo(f"Paused: {each.tool or 'every tool'}, for {each.agent or 'every agent'}.")
    if not remaining:
        click.echo("Nothing is paused.")
