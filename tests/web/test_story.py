"""The whole story: `gate serve` on Redis, an agent, an executor and a person with Chromium."""

import json
import subprocess
import sys

from playwright.sync_api import expect

from tests.harness import clean_environment, eventually, ok
from tests.web.support import POLICY, button, see_heading

ARGS = {"order_id": "A-1001", "amount": 40}

AGENT = f"""
from gate_client import Gate

gate = Gate()
print(gate.wait(gate.propose("refund", {ARGS})).token)
"""

EXECUTOR = """
import json, sys
from gate_client import Gate, Refused

gate = Gate()

@gate.require_token
def refund(order_id: str, amount: int) -> None:
    print("refunded", order_id, amount)

for line in sys.stdin:
    token, args = json.loads(line)
    try:
        with gate.token(token):
            refund(**args)
    except Refused as refusal:
        print(refusal.code)
"""


def test_a_click_lets_the_tool_run_once_with_exactly_those_arguments(deploy, page):
    site = deploy(POLICY, store="redis")
    served = site.spawn(GATE_PUBLIC_URL="")
    approver = site.http(site.approver.key, served.url)

    def env(*key):
        return clean_environment() | {"GATE_URL": served.url, "GATE_API_KEY": site.key(*key)}

    def execute(*attempts):
        return subprocess.check_output(
            [sys.executable, "-c", EXECUTOR],
            env=env("payments", "executor", [], ["refund"]),
            input="\n".join(map(json.dumps, attempts)),
            text=True,
        ).splitlines()

    agent = subprocess.Popen(
        [sys.executable, "-c", AGENT], env=env("bot", "agent", ["support"]), stdout=subprocess.PIPE, text=True
    )
    site.callback(agent.kill)
    [call] = eventually(lambda: ok(approver.get("/v1/calls?state=pending"))["calls"], timeout=90)
    page.goto(ok(approver.post(f"/v1/calls/{call['id']}/link"))["url"])
    assert f":{served.port}/" in page.url
    expect(page.locator(".value")).to_have_text(["A-1001", "40"])
    assert execute((site.get(call)["token"], ARGS)) == ["pending"]
    assert agent.poll() is None

    button(page, "Approve").click()
    token = agent.communicate(timeout=60)[0].strip()
    attempts = [(token, ARGS | {"amount": 4000}), (token, ARGS), (token, ARGS)]
    assert execute(*attempts) == ["wrong_args", "refunded A-1001 40", "already_used"]
    see_heading(page, "Approved and done")
    steps = [event["kind"] for event in site.events(call=call["id"]) if event["kind"] != "refused"]
    assert steps == ["proposed", "link_issued", "decided", "redeemed", "reported"]
