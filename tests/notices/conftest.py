import asyncio
from types import SimpleNamespace

import pytest

from gate_service.workers import courier
from tests.notices.receivers import Mailbox, Receiver
from tests.notices.support import Gathering


@pytest.fixture(autouse=True)
def _brisk(monkeypatch, _no_outside_settings):
    monkeypatch.setenv("GATE_NOTICE_GATHER", "20ms")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def gathering(monkeypatch, _brisk):
    rounds = Gathering()
    monkeypatch.setenv("GATE_NOTICE_GATHER", f"{rounds.SECONDS}s")
    monkeypatch.setattr(courier, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": rounds.sleep}))
    return rounds


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox
