"""tests/audit plants markers everywhere and searches exports, logs and metrics. This is the store's part."""

from tests.harness import POLICY, ok


def test_the_stores_bytes_hold_only_the_value_that_the_policy_names(deploy, store):
    site = deploy(POLICY.replace("approval: {by: [finance]}", "log: [order]"), store)
    args = {"order": "NAMED-IN-POLICY", "card": "SECRET-ARGUMENT"}
    call = site.propose(args=args, thought="SECRET-THOUGHT", call_id="SECRET-CALL-ID")
    link = ok(site.approver.post(f"/v1/calls/{call['id']}/link"))["url"].partition("#")[2]
    site.decide(call, reason="SECRET-REASON")
    ok(site.redeem(call, args, headers={"Idempotency-Key": "SECRET-RETRY"}))
    ok(
        site.agent.post(
            f"/v1/calls/{call['id']}/outcome", json={"status": "failed", "result": "SECRET-RESULT"}
        )
    )

    files = [path for path in site.folder.rglob("*") if path.is_file() and path.name != "keyring"]
    stored = b"".join(path.read_bytes() for path in files)
    assert b"NAMED-IN-POLICY" in stored
    for secret in ("SECRET-", call["token"], link, site.agent.key, *site.service.ring.keys.values()):
        assert secret.encode() not in stored
