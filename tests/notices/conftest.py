import pytest

from tests.notices.receivers import Mailbox, Receiver


@pytest.fixture(autouse=True)
def _brisk(monkeypatch, _no_outside_settings):
    monkeypatch.setenv("GATE_NOTICE_GATHER", "20ms")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox
