"""Policies that notify, and ways to tell when the outbox has done its work."""

import json

from gate_service.actions.indexes import stamp
from gate_service.actions.outbox import OUTBOX, QUEUE
from tests.harness import eventually, ok
from tests.notices.receivers import SECRET


def policy(receiver, approval=None, **sections):
    """`owner` and `deputy` are asked about `refund`; `manager` is not."""
    groups = {"owner": "finance", "deputy": "finance", "manager": "managers"}
    document = {
        "approvers": {
            name: {"groups": [g], "notify": [receiver.channel(name)]} for name, g in groups.items()
        },
        "roles": {"support": {}},
        "tools": {
            "search": {"risk": "read", "roles": ["support"]},
            "refund": {"risk": "write", "roles": ["support"], "approval": approval or {"by": ["finance"]}},
        },
    }
    return json.dumps(document | sections)


def webhook_policy(receiver, approval=None, **webhooks):
    hooks = {
        name: {"url": receiver.webhook(name), "secret": SECRET, **more}
        for name, more in (webhooks or {"wake": {}}).items()
    }
    return policy(receiver, approval, approvers={"owner": {"groups": ["finance"]}}, webhooks=hooks)


def scan(site, index, **bounds):
    return site.run(site.service.store.scan(index, **bounds))


def drain(site, timeout=30):
    """Until nothing is due or queued. What has not been sent by then is not going to be."""
    now = site.service.store.now
    eventually(lambda: not scan(site, OUTBOX, before=stamp(now() + 1)) and not scan(site, QUEUE), timeout)


def statuses(site, call):
    return {(notice["to"], notice["kind"]): notice["status"] for notice in site.get(call).get("notices", ())}


def run_for(site, user):
    host = site.party("shop", "host", ["support"])
    return ok(host.post("/v1/runs", json={"agent": "bot", "user": user}))["id"]
