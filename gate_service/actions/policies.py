"""Which policy is the newest while replicas differ, as they do during a rolling deploy."""

from gate_service.actions.tables import Table
from gate_service.actions.transactions import Txn

HOLD_LIFE = 15_000

# The versions of the last few policies that any process took up, newest first.
LOADED: Table[tuple[str, ...]] = Table("loaded-policies", tuple[str, ...])
HELD: Table[bool] = Table("held-policy", bool)  # by version, for as long as a live process renews it


async def hold_policy(txn: Txn, just_changed: bool) -> None:
    """One event for each change of policy, however many replicas load it.

    A process that merely starts with an older policy stays behind until nobody holds the newest.
    """
    policy, loaded = txn.policy, await txn.get(LOADED, "") or ()
    txn.put(HELD, policy.version, True, expires_at=txn.now + HOLD_LIFE)
    if policy.version in loaded[:1]:
        return
    if just_changed or policy.version not in loaded or not await txn.get(HELD, loaded[0]):
        txn.put(LOADED, "", (policy.version, *loaded[:15]))
        txn.keep_document(policy.version, policy.document)
        txn.event("policy_loaded", policy=policy.version)


async def is_behind(txn: Txn, version: str) -> bool:
    """Whether that policy is newer than this process's."""
    if txn.caller.kind == "operator":  # a command has no policy, or a copy that the service may not have seen
        return True
    loaded, own = await txn.get(LOADED, "") or (), txn.policy.version
    return own in loaded and version in loaded[: loaded.index(own)]
