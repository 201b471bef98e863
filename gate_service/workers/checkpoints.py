"""Signs what is new in the audit log, about once a second."""

from typing import NoReturn

from gate_service.actions.audit_checkpoints import last_checkpoint, sign_through
from gate_service.actions.service import Service
from gate_service.workers.loop import every

INTERVAL = 1.0


async def sign_checkpoints(service: Service) -> NoReturn:
    async def checkpoints() -> None:
        signed, head = await last_checkpoint(service), await service.store.last_seq()
        last = signed and signed.checkpoint
        # One replica is enough: while another keeps up, this one reads no events.
        if not last or (last.last < head and abs(service.store.now() - last.time) > 900 * INTERVAL):
            await sign_through(service, head)

    await every(INTERVAL, checkpoints)
