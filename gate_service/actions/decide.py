"""People decide: through a key, a link or a session."""

from typing import Any

from gate_client.models import DecisionRequest, Link
from gate_service.actions.calls import denial_key, find_call, step
from gate_service.actions.service import Service
from gate_service.actions.tables import DENIALS, Table
from gate_service.actions.transactions import Txn
from gate_service.core import calls, tokens
from gate_service.core.callers import Caller, Kind
from gate_service.core.calls import DENIAL_LIFE, CallRecord, Denial, Vote
from gate_service.core.refusals import Refusal

# An approver has a record here exactly while they hold a passkey.
PASSKEY_HOLDERS: Table[Any] = Table("passkeys", Any)


async def decide(txn: Txn, call_id: str, request: DecisionRequest) -> CallRecord:
    caller, now = txn.caller, txn.now
    caller.require("approver", "host")
    call = await find_call(txn, call_id)
    as_user = caller.kind == "host"
    person = call.user or "" if as_user else txn.policy.person(caller.name)
    if any(vote.by == person and vote.decision == request.decision for vote in call.votes):
        return call
    if call.state != "pending":
        raise _too_late(call)
    if request.epoch != call.epoch and (call.may_have_run or request.epoch is not None):
        raise Refusal("stale_epoch", call=call.id)
    if call.approval.verify and request.decision == "approve" and caller.via != "passkey":
        raise Refusal("passkey_required", "This tool is approved only with a passkey.", call=call.id)
    if caller.via == "link" and not as_user and await txn.get(PASSKEY_HOLDERS, person, likely_absent=True):
        raise Refusal(
            "passkey_required", "You have a passkey, so a link alone does not decide.", call=call.id
        )

    vote = Vote(
        person, request.decision, caller.via or "key", now, as_user, caller.sso_groups, request.reason
    )
    if request.decision == "deny":
        key = denial_key(txn, call.agent, call.user, call.tool, call.args_hash)
        txn.put(DENIALS, key, Denial(vote), expires_at=now + DENIAL_LIFE)
    txn.before(call.deadline)
    return await step(
        txn,
        call,
        calls.cast(call, vote, txn.policy, now),
        "decided",
        decision=request.decision,
        decided_by=person,
        duration_ms=now - call.asked_at,
        text_length=len(request.reason or ""),
    )


async def issue_link(txn: Txn, call_id: str) -> Link:
    caller = txn.caller
    caller.require("approver", "host")
    call = await find_call(txn, call_id)
    if call.state != "pending":
        raise _too_late(call)
    txn.event("link_issued")
    return Link(url=link_url(txn.service, call.id, caller.name, caller.kind == "host", caller.key_id))


def link_url(
    service: Service, call_id: str, name: str, from_host: bool = False, key: str | None = None
) -> str:
    signed = service.links.sign(tokens.Link(call_id, name, from_host, key, service.store.now()))
    return f"{service.settings.public_url}/approve#{signed}"


def link_holder(service: Service, signed: str, request_id: str | None) -> Caller:
    """Who this link speaks for. Its `only_call` is the call that it opens."""
    link = service.links.verify(signed)
    if link is None:
        raise Refusal("bad_link")
    kind: Kind = "host" if link.from_host else "approver"
    return Caller(
        kind,
        link.name,
        "link",
        request_id,
        key_id=link.key,
        only_call=link.call,
        link_issued_at=link.issued_at,
    )


def _too_late(call: CallRecord) -> Refusal:
    if call.state in ("expired", "cancelled", "blocked"):
        return calls.why_not(call)
    return Refusal("already_decided", call=call.id)
