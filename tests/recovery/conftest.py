from concurrent.futures import ThreadPoolExecutor

import pytest

from gate_client import Gate
from tests.chaos.network import Hop
from tests.chaos.sentinel import Pair
from tests.harness import RedisServer, eventually, ok


@pytest.fixture
def pair(tmp_path):
    with Pair(tmp_path) as pair:
        yield pair


@pytest.fixture
def hop(tmp_path):
    """A hop in front of a Redis, which is its `.redis`."""
    with RedisServer(tmp_path) as server, Hop(server.port) as hop:
        hop.redis, hop.redis_url = server, f"redis://127.0.0.1:{hop.port}"
        yield hop


@pytest.fixture
def waiting():
    """waiting(site) has the SDK wait for a refund, and gives the pending call and the future of the body."""
    with ThreadPoolExecutor() as pool:

        def start(site, url=None):
            gate = Gate(url or site.url, site.agent.key, wait=90, retry_for=30)
            future = pool.submit(gate.execute, "refund", {"amount": 40}, lambda args: args)
            [call] = eventually(lambda: ok(site.approver.get("/v1/calls?state=pending"))["calls"])
            return call, future

        yield start
