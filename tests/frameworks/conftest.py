import asyncio

import pytest

import tests.frameworks.adapters  # noqa: F401  (turns tracing off before any framework loads)
from gate_client import Gate
from tests.frameworks.shop import POLICY


class Desk:
    """A service, the agent's client, its approver, and the record of the bodies that ran."""

    def __init__(self, site):
        self.site, self.ran = site, []
        self.gate = site.enter_context(Gate(site.url, site.agent.key))
        self.owner = site.enter_context(Gate(site.url, site.approver.key))

    async def asked(self, count=1):
        async with asyncio.timeout(90):
            while len(calls := await self.owner.aio.pending()) < count:
                await asyncio.sleep(0.02)
        return calls

    async def approving(self, work):
        """The one call that `work` waits for, and what `work` returns once that is approved."""
        running = asyncio.ensure_future(work)
        [call] = await self.asked()
        self.owner.approve(call)
        return call, await running

    def states(self):
        return sorted(call.state for call in self.gate.calls())


@pytest.fixture
def desk(deploy):
    return Desk(deploy(POLICY))
