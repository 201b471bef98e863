import pytest

from tests.web.support import ELSEWHERE, PHONE, POLICY


@pytest.fixture
def site(deploy):
    return deploy(POLICY)


@pytest.fixture
def new_page(browser):
    """Each page is another person's phone. A script error or a breach of the CSP fails the test."""
    contexts, faults = [], []

    def make(**options):
        contexts.append(context := browser.new_context(**{"viewport": PHONE, **options}))
        context.route(ELSEWHERE, lambda route: route.abort())
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        return page

    yield make
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()
