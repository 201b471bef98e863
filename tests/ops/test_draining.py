import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import client, eventually, ok
from tests.ops.support import connect, log_lines, metric, until_closed


def refuses_connections(replica):
    try:
        connect(replica.url).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_answers_waiters_finishes_requests_and_exits(deploy, workers):
    site = deploy()
    replica = site.spawn("--workers", str(workers))
    call, key = site.propose(), site.agent.key

    def gauge(name):
        with client(replica.url) as http:
            return metric(http.get("/metrics").text, name)

    def wait(_):
        with client(replica.url, key) as agent:
            return ok(agent.get(f"/v1/calls/{call['id']}?wait=60"))["state"]

    eventually(lambda: gauge("gate_workers") == workers, timeout=90, interval=0.2)
    body, unfinished, idle = b'{"tool": "search", "args": {}}', connect(replica.url), connect(replica.url)
    unfinished.sendall(
        f"POST /v1/calls HTTP/1.1\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}\r\n"
        "Expect: 100-continue\r\n\r\n".encode()
    )
    assert b"100 Continue" in unfinished.recv(100)
    with ThreadPoolExecutor(10) as pool:
        background = gauge("gate_waiters")
        waiting = pool.map(wait, range(10))
        eventually(lambda: gauge("gate_waiters") >= background + 10, interval=0.2)
        replica.process.send_signal(signal.SIGTERM)
        assert list(waiting) == ["pending"] * 10

    eventually(lambda: refuses_connections(replica))
    assert replica.process.poll() is None
    unfinished.sendall(body)
    assert b"HTTP/1.1 200" in until_closed(unfinished)
    assert until_closed(idle) == b""
    assert replica.process.wait(30) in (0, -signal.SIGTERM)
    assert {line["level"] for line in log_lines(replica)} == {"info"}
    assert site.get(call)["state"] == "pending"
