"""Takes up a changed policy without a restart. One with errors is left aside."""

import asyncio
import logging
from pathlib import Path
from typing import NoReturn

from gate_service.actions.service import Service
from gate_service.actions.startup import SetupError, read_policy, record_policy
from gate_service.actions.transactions import transact
from gate_service.core.callers import SERVICE
from gate_service.workers.loop import every

log = logging.getLogger("gate.policy")


def fingerprint(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_ctime_ns, stat.st_size


async def reload_policy(service: Service) -> NoReturn:
    path = service.settings.policy_file
    seen, loaded, recorded = fingerprint(path), None, None

    async def reload() -> None:
        nonlocal seen, loaded, recorded
        # The first half of a file can be a valid and wider policy, so it must lie still for one round.
        earlier, seen = seen, fingerprint(path)
        if seen == earlier != loaded:
            loaded = seen
            try:
                policy = await asyncio.to_thread(read_policy, service.settings)
            except (SetupError, OSError) as error:
                log.error("The old policy stays in force. %s", error)
            else:
                service.policy = policy if fingerprint(path) == seen else service.policy
        if recorded != (version := service.policy.version):
            await transact(service, SERVICE, record_policy)
            log.info("Policy %s is in force.", version)
            recorded = version

    await every(0.2, reload)
