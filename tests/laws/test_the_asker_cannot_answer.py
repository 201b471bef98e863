import pytest

from tests.harness import ok, refusal

NON_DECIDERS = [("agent", ["support"], []), ("executor", [], ["*"]), ("auditor", [], []), ("admin", [], [])]


@pytest.mark.parametrize(("kind", "roles", "tools"), NON_DECIDERS)
def test_no_other_kind_decides_or_gets_a_link_even_under_an_approvers_name(site, kind, roles, tools):
    asker = site.party("owner", "agent", ["support"])
    call = ok(asker.post("/v1/calls", json={"tool": "refund", "args": {}}))
    party = site.party("owner", kind, roles, tools)
    assert (
        refusal(party.post(f"/v1/calls/{call['id']}/decision", json={"decision": "approve"})) == "forbidden"
    )
    assert refusal(party.post(f"/v1/calls/{call['id']}/link")) == "forbidden"
    assert ok(asker.get(f"/v1/calls/{call['id']}"))["state"] == "pending"


def test_nothing_that_the_agent_is_given_is_a_link(site):
    call = site.propose()
    link = ok(site.approver.post(f"/v1/calls/{call['id']}/link"))["url"].partition("#")[2]
    assert site.service.links.verify(link)
    assert site.service.links.verify(call["token"]) is None
    assert link not in str([call, site.get(call), site.agent.get("/v1/calls").text])
    assert "#" not in call["url"]


def test_an_approver_who_is_not_asked_cannot_see_link_or_decide(site):
    call, outsider = site.propose(), site.party("outsider", "approver")
    path = f"/v1/calls/{call['id']}"
    answers = (
        outsider.get(path),
        outsider.post(f"{path}/link"),
        outsider.post(f"{path}/decision", json={"decision": "approve"}),
    )
    assert {refusal(answer) for answer in answers} == {"not_found"}


def test_those_who_answer_cannot_ask_or_run(site):
    call = site.approved()
    for party in (site.approver, site.party("shop", "host", ["support"])):
        assert refusal(party.post("/v1/calls", json={"tool": "refund", "args": {}})) == "forbidden"
        assert refusal(site.redeem(call, by=party)) == "forbidden"
        assert "token" not in party.get(f"/v1/calls/{call['id']}").json()


def test_a_link_ends_with_the_key_that_asked_for_it(site):
    call = site.propose()
    link = ok(site.approver.post(f"/v1/calls/{call['id']}/link"))["url"].partition("#")[2]
    assert site.cli("keys", "revoke", "owner").returncode == 0
    decision = {"link": link, "decision": "approve", "epoch": call["epoch"]}
    assert refusal(site.http().post("/approve/decision", json=decision)) == "not_found"
    assert site.get(call)["state"] == "pending"
