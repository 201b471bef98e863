import json

import jsonschema_rs
import pytest
import yaml
from click.testing import CliRunner

from gate_service.cli.commands import gate as command
from tests.policy.support import SAMPLE, load

CASES = """\
role: helper
cases:
  - {tool: pay, args: {invoice: A, amount: 10.0}, expect: allow}
  - {name: two people, tool: pay, args: {invoice: A, amount: 250.01}, expect: ask, quorum: 2, by: [finance]}
  - {tool: pay, args: {invoice: A, amount: 1}, tainted: true, expect: ask}
  - {tool: fetch, role: visitor, expect: deny}
  - {tool: unlisted, expect: deny, cause: tool}
"""


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATE_HOME", str(tmp_path))
    (tmp_path / "gate.yaml").write_text(SAMPLE)
    return lambda *arguments, input=None: CliRunner().invoke(
        command, arguments, input, catch_exceptions=False
    )


def test_check(gate, tmp_path):
    assert load().version in gate("policy", "check").stdout
    assert "OWNER_URL is not set" in gate("policy", "check", "--env").stderr
    (tmp_path / "bad.yaml").write_text(SAMPLE.replace("ttl", "tll"))
    result = gate("policy", "check", "bad.yaml")
    assert result.exit_code == 1
    assert result.stderr == "bad.yaml:9: roles.helper.budget.tll: Unknown field. Did you mean `ttl`?\n"
    assert json.loads(gate("policy", "check", "bad.yaml", "--json").stdout)["errors"][0]["line"] == 9
    assert gate("policy", "check", "absent.yaml").exit_code == 2


def test_check_warns_of_a_limit_that_nothing_spends(gate):
    result = gate("policy", "check", "-", input=SAMPLE.replace("calls: 50", "mails: 5"))
    assert result.exit_code == 0 and "`mails`, which none of its tools spends" in result.stderr


def test_the_schema_for_editors_takes_a_good_file_and_no_typo(gate):
    validator = jsonschema_rs.validator_for(json.loads(gate("policy", "schema").stdout))
    validator.validate(yaml.safe_load(SAMPLE.replace("visitor: {}", "visitor:")))
    for old, new in ("ttl", "tll"), ("2h", "soon"), ("risk: read", "risk: none"):
        assert not validator.is_valid(yaml.safe_load(SAMPLE.replace(old, new)))


def test_explain(gate):
    call = "policy", "explain", "pay", "--role", "helper"
    text = gate(*call, '{"invoice": "A", "amount": 300}').stdout
    assert text.startswith("ask: ") and "rules[1], line 29" in text and "2 of finance (deputy, owner)" in text
    answer = json.loads(gate(*call, "-", "--json", input='{"invoice": "X", "amount": 1}').stdout)
    assert (answer["effect"], answer["cause"], answer["line"]) == ("deny", "rule", 30)
    poorer = SAMPLE.replace("paid: 900", "paid: 5")
    assert (
        "over the limit" in gate(*call, '{"invoice": "A", "amount": 6}', "--policy", "-", input=poorer).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pay"], "Name the role: visitor, helper"),
        (["pay", "--role", "helpr"], "Did you mean `helper`?"),
        (["pay", "{", "--role", "helper"], "ARGS is not JSON"),
        (["pay", '{"a": NaN}', "--role", "helper"], "NaN"),
    ],
)
def test_explain_says_what_is_wrong_with_its_input(gate, arguments, words):
    result = gate("policy", "explain", *arguments)
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("", "", 0, "5 passed, 0 failed"),
        ("10.0", "11", 1, "cases.yaml:3: pay: expected allow, got ask"),
        ("quorum: 2", "quorum: 1", 1, "two people: expected quorum 1, got 2"),
        ("tool: fetch", "tool: fetsh", 1, "Did you mean `fetch`?"),
        ("tainted", "tained", 2, "cases.yaml:5: cases[2].tained: Unknown field. Did you mean `tainted`?"),
        ("visitor", "guest", 2, "cases.yaml:6: cases[3]: Unknown role"),
        (CASES, "cases: []", 2, "empty"),
    ],
)
def test_test(gate, tmp_path, old, new, code, words):
    (tmp_path / "cases.yaml").write_text(CASES.replace(old, new))
    result = gate("policy", "test", "cases.yaml")
    assert result.exit_code == code and words in result.output


def test_show(gate):
    text = gate("budget", "show", "helper").stdout
    assert all(
        part in text for part in ("wiki.example.com", "hosts: bank.example.com", "paid 3000.5", "/out")
    )
    assert json.loads(gate("budget", "show", "helper", "--json").stdout) == load().budget("helper").document
    assert gate("budget", "show", "nobody").exit_code == 2


def test_diff_exits_1_only_when_something_widened(gate):
    wider = SAMPLE.replace("calls: 50", "calls: 60")
    result = gate("budget", "diff", "gate.yaml", "-", input=wider)
    assert (result.exit_code, result.stdout) == (1, "wider    role helper: limits.calls 50 -> 60\n")
    result = gate("budget", "diff", "-", "gate.yaml", "--json", input=wider)
    assert (result.exit_code, json.loads(result.stdout)["widened"]) == (0, False)
    assert gate("budget", "diff", "gate.yaml", "-", input="roles: [").exit_code == 2


@pytest.mark.parametrize(("tool", "hint"), [("fetsh", "Did you mean `fetch`?"), ("unsubscribe", "--user")])
def test_explain_hints_at_what_was_probably_meant(gate, tool, hint):
    assert hint in gate("policy", "explain", tool, "--role", "helper").stdout
