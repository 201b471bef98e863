"""`gate init` and `gate serve`"""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Any

import click
import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from gate_service.actions.startup import initialise
from gate_service.cli.app import create_app
from gate_service.cli.operator import on_store, plain_errors
from gate_service.settings import DEFAULT_PORT, Settings

host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port_option = click.option("--port", default=DEFAULT_PORT, show_default=True, type=click.IntRange(0, 65535))


@click.command()
def init() -> None:
    """Create what is missing in GATE_HOME: the key ring, a starter policy and the store."""
    with plain_errors():
        settings = Settings()
        created = initialise(settings)
    on_store(lambda service: service.store.sync())
    for path in created:
        click.echo(f"Created {path}")
    click.echo(f"Gate is set up in {settings.home}. Next:")
    click.echo("  gate keys create my-agent --kind agent --role default")
    click.echo("  gate keys create owner --kind approver")
    click.echo("  gate serve")


@click.command()
@host_option
@port_option
@click.option("--workers", default=1, show_default=True, type=click.IntRange(1), help="Processes.")
def serve(host: str, port: int, workers: int) -> None:
    """Run the service. Settings come from GATE_* variables."""
    listener = listen(host, port)
    on_store(lambda service: asyncio.sleep(0), with_policy=True)  # a fault in the set-up is one plain message
    config = configure(app_from_environment, workers=workers)
    click.echo(f"Gate is serving on {host}:{listener.getsockname()[1]}", err=True)
    if workers == 1:
        uvicorn.Server(config).run([listener])
    else:
        Multiprocess(config, [listener]).run()


def listen(host: str, port: int) -> socket.socket:
    """Also makes the public URL name this port, unless it is set."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=16_384)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host}:{port}. {error.strerror}.") from None
    if not os.environ.get("GATE_PUBLIC_URL"):
        os.environ["GATE_PUBLIC_URL"] = f"http://localhost:{listener.getsockname()[1]}"
    return listener


def app_from_environment() -> FastAPI:
    return create_app(Settings())


def configure(make_app: Callable[[], FastAPI], **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        lifespan="on",
        ws="none",
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        backlog=16_384,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
        **options,
    )
