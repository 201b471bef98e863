"""A real SMTP server, and the link from its mail in a real browser."""

from tests.harness import eventually, ok
from tests.notices.receivers import links
from tests.notices.support import policy, run_for


def mailing(receiver, mailbox, options=""):
    return policy(
        receiver, approvers={"owner": {"groups": ["finance"], "notify": [mailbox.url("owner") + options]}}
    )


def test_the_link_in_the_mail_approves_the_call(deploy, store, receiver, mailbox, browser):
    site = deploy(mailing(receiver, mailbox), store)
    call = site.propose(args={"order": "A-1001"})
    [mail] = mailbox.wait()
    assert (mail["to"], mail["subject"]) == ("owner@example.com", "Approval needed: refund")
    assert "A-1001" not in mail.get_content()

    with browser.new_page() as page:
        page.goto(*links(mail.get_content()))
        page.get_by_text("A-1001").first.wait_for()
        assert site.get(call)["state"] == "pending"
        page.get_by_role("button", name="Approve", exact=True).click()
        eventually(lambda: site.get(call)["state"] == "approved")
    [decision] = site.get(call)["decisions"]
    assert (decision["by"], decision["via"]) == ("owner", "link")
    ok(site.redeem(call, {"order": "A-1001"}))


def test_html_in_a_name_stays_text_in_an_html_mail(deploy, receiver, mailbox, browser):
    site = deploy(mailing(receiver, mailbox, "&format=html"))
    user = '<img src=x><a href="/bad">pay</a> &amp; <!channel>'
    site.propose(run=run_for(site, user))
    [mail] = mailbox.wait()

    with browser.new_page() as page:
        page.set_content(mail.get_body(("html",)).get_content())
        assert user in page.inner_text("body").replace("\u200b", "")
        assert page.locator("img").count() == 0
        assert len(links(page.locator("a").get_attribute("href"))) == 1
