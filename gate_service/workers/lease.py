"""Lets one replica at a time do a job that commits cannot settle, because its effects are outside."""

import secrets

from gate_service.actions.service import Service
from gate_service.actions.tables import Table
from gate_service.actions.transactions import Txn, transact
from gate_service.core.callers import SERVICE

LIFE = 6_000
LEASES: Table[str] = Table("lease", str)


class Lease:
    def __init__(self, service: Service, job: str) -> None:
        self._service, self._job, self._holder, self._until = service, job, secrets.token_hex(8), 0

    @property
    def held(self) -> bool:
        return self._service.store.now() < self._until

    async def hold(self) -> bool:
        """Take or renew it. It lapses by itself, so a holder that dies is replaced."""
        if self._until - self._service.store.now() < LIFE * 3 // 4:
            self._until = await transact(self._service, SERVICE, self._take)
        return self.held

    async def _take(self, txn: Txn) -> int:
        if await txn.get(LEASES, self._job) not in (None, self._holder):
            return 0
        txn.put(LEASES, self._job, self._holder, expires_at=txn.now + LIFE)
        return txn.now + LIFE
