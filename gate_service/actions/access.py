"""Who has a part in a call. To everybody else it does not exist."""

from fnmatch import fnmatchcase

from gate_service.actions.tables import KEYS, REMOVALS
from gate_service.actions.transactions import Txn
from gate_service.core.callers import Caller
from gate_service.core.calls import CallRecord
from gate_service.core.policy import Policy
from gate_service.core.refusals import Refusal


def may_decide(policy: Policy, caller: Caller, call: CallRecord, now: int) -> bool:
    if not call.asked_at or caller.only_call not in (None, call.id):
        return False
    as_user = caller.kind == "host"
    if as_user and (call.host != caller.name or call.user is None):
        return False
    if as_user and caller.via == "key" and call.role not in caller.roles:
        return False
    return caller.kind in ("host", "approver") and policy.may_decide(
        call.approval,
        call.user or "" if as_user else caller.name,
        user=call.user,
        escalated=call.escalated(now),
        as_user=as_user,
        sso_groups=caller.sso_groups,
    )


def may_see(policy: Policy, caller: Caller, call: CallRecord, now: int) -> bool:
    match caller.kind:
        case "agent":
            return call.agent == caller.name and (call.host is not None or call.role in caller.roles)
        case "executor":
            return any(fnmatchcase(call.tool, tool) for tool in caller.tools)
        case "admin" | "operator" | "service":
            return True
        case _:
            return may_decide(policy, caller, call, now)


async def require_part_in(txn: Txn, call: CallRecord) -> None:
    caller = txn.caller
    if not may_see(txn.policy, caller, call, txn.now):
        raise Refusal("not_found")
    if caller.via == "link" and caller.key_id:
        key = await txn.get(KEYS, caller.key_id)
        if key is None or key.revoked_at is not None:
            raise Refusal("not_found", cause="revoked_key")
    if caller.via == "link" and caller.kind == "approver":
        removed_at = await txn.get(REMOVALS, txn.policy.person(caller.name), likely_absent=True)
        if removed_at and caller.link_issued_at <= removed_at:
            raise Refusal("not_found", cause="removed")
