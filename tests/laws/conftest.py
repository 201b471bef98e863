import pytest

from gate_client import Gate


@pytest.fixture
def ran():
    return []


@pytest.fixture
def run_refund(ran):
    """A real executor: the body appends its arguments to `ran`."""

    def run(site, call, url=None, **args):
        gate = Gate(url or site.url, site.agent.key, retry_for=0.2)

        @gate.require_token
        def refund(**arguments):
            ran.append(arguments)

        with gate.token(call["token"]):
            refund(**(args or {"amount": 40}))

    return run
