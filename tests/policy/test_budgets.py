"""Budgets through the real service and the SDK."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from gate_client import Blocked, Gate
from tests.harness import ok, refusal, wait_out_midnight

POLICY = """
approvers: {owner: {}}
roles:
  clerk:
    budget: {hosts: [good.test], read_paths: [ROOT], limits: {paid: 0.3, mails: 1}, daily: {paid: 0.5}}
tools:
  pay: {risk: read, roles: [clerk], spend: {paid: amount}}
  mail: {risk: read, roles: [clerk], spend: {mails: 1}}
  fetch: {risk: read, roles: [clerk], reach: {urls: [url]}, untrusted: true}
  open: {risk: read, roles: [clerk], reach: {read_paths: [path]}}
  note: {risk: write, roles: [clerk], rules: [{when: "true", then: allow}]}
"""


@pytest.fixture
def site(deploy, store, tmp_path):
    wait_out_midnight()
    (tmp_path / "data").mkdir()
    return deploy(POLICY.replace("ROOT", json.dumps(str(tmp_path / "data"))), store=store)


@pytest.fixture
def gate(site):
    with Gate(site.url, site.agent.key) as client:
        yield client


@contextmanager
def blocked(cause):
    ran = []
    with pytest.raises(Blocked) as caught:
        yield ran.append
    assert (caught.value.cause, ran) == (cause, [])


def runs(gate, tool, **args):
    return gate.execute(tool, args, lambda approved: approved) == args


def test_of_calls_that_race_for_the_last_unit_one_wins(site):
    calls = [site.propose("mail", {"n": n}) for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda n: site.redeem(calls[n], {"n": n}), range(20)))
    assert sorted(answer.json().get("cause", "granted") for answer in answers) == ["granted"] + ["limit"] * 19


def test_a_negative_or_missing_amount_is_blocked(gate):
    for args in {"amount": -0.1}, {}, {"amount": None}:
        with blocked("amount") as body:
            gate.execute("pay", args, body)


def test_a_tenth_and_two_tenths_fit_three_tenths_exactly(gate):
    assert runs(gate, "pay", amount=0.1) and runs(gate, "pay", amount=0.2)
    with blocked("limit") as body:
        gate.execute("pay", {"amount": 1e-12}, body)


def test_a_new_run_does_not_reset_the_day(gate):
    with gate.run("first"):
        assert runs(gate, "pay", amount=0.3)
    with gate.run("second"), blocked("daily_limit") as body:
        gate.execute("pay", {"amount": 0.3}, body)


def test_a_host_that_only_looks_allowed_is_blocked(gate, site):
    for url in "https://good.test@bad.test/", "https://good.test.bad.test/":
        with blocked("host") as body:
            gate.execute("fetch", {"url": url}, body)
    assert site.events(state="blocked")[-1]["destinations"] == ["https://good.test.bad.test:443"]
    assert runs(gate, "fetch", url="https://good.test/")


def test_a_path_that_leads_out_of_its_root_is_blocked(gate, tmp_path):
    (tmp_path / "data/link").symlink_to(tmp_path)
    for path in "data-old/x", "data/../etc", "data/link/etc":
        with blocked("path") as body:
            gate.execute("open", {"path": f"{tmp_path}/{path}"}, body)
    assert runs(gate, "open", path=f"{tmp_path}/data/x")


def test_after_untrusted_content_a_write_needs_a_person(gate):
    assert gate.propose("note", {}).state == "approved"
    assert runs(gate, "fetch", url="https://good.test/")
    assert gate.propose("note", {"n": 1}).state == "pending"


def test_a_run_is_narrowed_and_never_widened(site, gate):
    def reopen(**budget):
        return site.agent.post("/v1/runs", json={"id": "job", "budget": budget})

    assert ok(reopen(tools=["pay"], limits={"paid": 0.1}))["tools"] == ["pay"]
    assert refusal(reopen(tools=["pay", "mail"])) == refusal(reopen(limits={"paid": 0.2})) == "budget_widened"
    for tool, cause in ("mail", "tool"), ("pay", "limit"):
        with blocked(cause) as body:
            gate.execute(tool, {"amount": 0.2}, body, run="job")
