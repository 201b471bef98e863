"""Whether the people who approved a call would have been enough."""

from collections.abc import Mapping

from gate_service.core.audit.reading import Entry
from gate_service.core.audit.recorded import place_of
from gate_service.core.policy import Approval, Policy


def count_approvals(
    policy: Policy, approval: Approval, redeem: Entry, votes: Mapping[str | None, Entry], *, timed: bool
) -> tuple[int, int]:
    """How many people count for sure, and how many at most. With `timed`, a late yes does not."""
    sure, maybe = set(), set()
    for name in redeem.approved_by:
        if (vote := votes.get(name)) is None:
            maybe.add(policy.person(name))
            continue
        took = vote.duration_ms or 0
        if (approval.verify and vote.via != "passkey") or (timed and took >= approval.within):
            continue
        escalated = approval.escalate_after is not None and took >= approval.escalate_after
        as_user = vote.actor_kind == "host"
        if policy.may_decide(approval, name, user=redeem.user, escalated=escalated, as_user=as_user):
            sure.add(policy.person(name))
        elif vote.via == "oidc-session" and policy.sso_groups:
            maybe.add(policy.person(name))  # the log does not hold the groups that the provider gave
    return len(sure), len(sure | maybe)


def asks_as_then(policy: Policy, approval: Approval, redeem: Entry, then: Policy) -> bool:
    """Whether the call was held to this very approval, from these very people, when it ran."""
    if (tool := then.tools.find(redeem.tool or "")) is None:
        return False
    asked = next((rule.approval for rule in tool.rules if rule.place == place_of(redeem)), tool.approval)
    return asked == approval and _people(policy) == _people(then)


def _people(policy: Policy) -> object:
    return policy.sso_groups, {
        name: (each.groups, each.identities) for name, each in policy.approvers.items()
    }
