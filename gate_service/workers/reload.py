"""Takes up a changed policy without a restart. One with errors is left aside."""

import asyncio
import logging
from pathlib import Path
from typing import NoReturn

from gate_service.actions.policies import HOLD_LIFE
from gate_service.actions.removal import take_up_policy
from gate_service.actions.service import Service
from gate_service.actions.startup import SetupError, read_policy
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
    seen, loaded, unreadable, recorded = fingerprint(path), None, None, ("", "", 0)

    async def reload() -> None:
        nonlocal seen, loaded, unreadable, recorded
        # The first half of a file can be a valid and wider policy, so it must lie still for one round.
        earlier, seen = seen, fingerprint(path)
        if seen == earlier != loaded:
            try:
                policy = await asyncio.to_thread(read_policy, service.settings, service.with_channels)
            except (SetupError, OSError) as error:
                if unreadable != seen:
                    log.error("The old policy stays in force. %s", error)
                unreadable = seen
                if isinstance(error, SetupError):  # a lack of file descriptors, say, may pass by itself
                    loaded = seen
            else:
                service.policy, loaded = policy if fingerprint(path) == seen else service.policy, seen
        store = service.store  # a failover may have lost the event
        if recorded != (present := (service.policy.version, store.epoch, store.now() // (HOLD_LIFE // 3))):
            await take_up_policy(service, recorded[0] not in ("", present[0]))
            if present[0] != recorded[0]:
                log.info("Policy %s is in force.", present[0])
            recorded = present

    await every(0.2, reload)
