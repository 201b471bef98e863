import pytest

from gate_service.core.policy.comparison import compare
from tests.policy.support import SAMPLE, load


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("wiki.example.com", '"*.example.com"', "hosts gains *.example.com"),
        ("[/data]", "[/]", "read_paths gains /"),
        ("      ttl: 2h\n", "", "ttl 2h -> unset"),
        ("calls: 50", "calls: 51", "limits.calls 50 -> 51"),
        ("      daily: {paid: 3000.50}\n", "", "daily.paid 3000.5 -> unlimited"),
        ("    roles: [helper]", "    roles: [helper, visitor]", "added (write)"),
        ("[payments.create]", "[payments.create, admin]", "scopes gains admin"),
        ("unsubscribe: {risk: write", "unsubscribe: {risk: read", "risk write -> read"),
        (" reach: {urls: [url]},", "", "no longer checks `url`"),
        (", untrusted: true", "", "no longer is untrusted"),
        ("    spend: {paid: amount}\n", "", "no longer counts `amount`"),
        ("{quorum: 2}", "{quorum: 1}", "quorum 2 -> 1"),
        ("clerk: {}", "clerk: {groups: [finance]}", "clerk may now decide"),
        ("tools:", "sso_groups: {staff: finance}\ntools:", "group staff may now decide"),
        ("    rules:\n", '    rules:\n      - {when: "true", then: allow}\n', "(allow) is new"),
        (SAMPLE.splitlines()[-1], "", "(deny) is gone"),
    ],
)
def test_a_widening_one_way_is_none_the_other_way(old, new, words):
    before, after = load(), load(SAMPLE.replace(old, new))
    assert any(change.widened and words in change.what for change in compare(before, after))
    assert {change.widened for change in compare(after, before)} == {False}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("800.5", "700"),
        ("args.amount <= 10", "args.amount <= 9"),
        ("    rules:\n", '    rules:\n      - {when: "true", then: ask}\n'),
        ("4711", "4712"),
    ],
)
def test_what_cannot_be_shown_to_be_narrower_counts_as_wider(old, new):
    assert compare(load(), load(SAMPLE.replace(old, new)))[0].widened


def test_swapping_globs_that_overlap_is_noticed():
    ask, allow = '  "a*": {risk: write, roles: [helper]}\n', '  "*z": {risk: read, roles: [helper]}\n'
    (change,) = compare(load(SAMPLE + ask + allow), load(SAMPLE + allow + ask))
    assert change == (True, "role helper, tool *z (once a*)", "risk write -> read")


def test_layout_is_no_change():
    assert (
        compare(
            load(), load("# A comment\n" + SAMPLE.replace("wiki.example.com", "https://WIKI.example.com:443"))
        )
        == []
    )
