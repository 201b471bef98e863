"""What Gate is measured beside: a FastAPI route that does nothing, Vault and agentbarrier."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from fastapi import FastAPI

from benchmarks.load import order, scratch, timed
from tests.harness import client, eventually, free_port, ok

VAULT = os.environ.get("VAULT") or shutil.which("vault")

idle_app = FastAPI()


@idle_app.post("/")
async def do_nothing():
    return {}


@contextmanager
def serving(command, port):
    def answers():
        with suppress(httpx.TransportError), client(f"http://127.0.0.1:{port}") as http:
            return http.get("/")

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(answers, timeout=90)
            yield
        finally:
            process.kill()


@contextmanager
def idle_route():
    port = free_port()
    options = ["--port", str(port), "--no-access-log", "--no-proxy-headers", "--no-server-header"]

    async def request(connection):
        assert await connection.send("/", {}) == {}

    with serving([sys.executable, "-m", "uvicorn", "benchmarks.peers:idle_app", *options], port):
        yield port, request


@contextmanager
def vault():
    """Raft storage and a file audit device. A pair wraps a secret and unwraps its single-use token."""
    port, cluster_port = free_port(), free_port()
    with scratch() as folder, client(f"http://127.0.0.1:{port}") as http:
        listener = {"address": f"127.0.0.1:{port}", "cluster_address": f"127.0.0.1:{cluster_port}"}
        config = {
            "storage": {"raft": {"path": folder}},
            "listener": {"tcp": listener | {"tls_disable": True}},
            "api_addr": f"http://127.0.0.1:{port}",
            "cluster_addr": f"http://127.0.0.1:{cluster_port}",
            "disable_mlock": True,
        }
        Path(folder, "vault.json").write_text(json.dumps(config))
        with serving([VAULT, "server", "-config", f"{folder}/vault.json"], port):
            secrets = ok(http.put("/v1/sys/init", json={"secret_shares": 1, "secret_threshold": 1}))
            ok(http.put("/v1/sys/unseal", json={"key": secrets["keys"][0]}))
            http.headers["X-Vault-Token"] = secrets["root_token"]
            audit = {"type": "file", "options": {"file_path": f"{folder}/audit.log"}}
            eventually(lambda: http.put("/v1/sys/audit/file", json=audit).is_success, interval=0.5)
            token = f"X-Vault-Token: {secrets['root_token']}\r\n"

            async def pair(connection):
                args = order()
                wrapped = await connection.send(
                    "/v1/sys/wrapping/wrap", args, f"{token}X-Vault-Wrap-TTL: 300\r\n"
                )
                single_use = f"X-Vault-Token: {wrapped['wrap_info']['token']}\r\n"
                answer, seconds = await timed(
                    lambda: connection.send("/v1/sys/wrapping/unwrap", {}, single_use)
                )
                assert answer["data"] == args
                return seconds

            yield port, pair


def agentbarrier_rate(seconds):
    """In this process, on SQLite: a call is held, approved, and called again to run."""
    from agentbarrier.errors import ApprovalRequired
    from agentbarrier.models import Decision
    from agentbarrier.runtime import (
        PolicyEffect,
        PolicyRule,
        RuntimeBarrier,
        RuntimePolicy,
        SQLiteRuntimeStore,
    )

    def refund(order_id, amount, note):
        return "refunded"

    with scratch() as folder, SQLiteRuntimeStore(f"{folder}/barrier.db") as store:
        policy = RuntimePolicy("1", (PolicyRule("ask", PolicyEffect.REQUIRE_APPROVAL, "refund"),))
        barrier = RuntimeBarrier(policy=policy, store=store)
        protected = barrier.protect(refund, tool_name="refund", idempotency_key="order_id")
        done, start = 0, time.perf_counter()
        while time.perf_counter() < start + seconds:
            args = order()
            try:
                protected(**args)
            except ApprovalRequired as held:
                store.decide(held.action.action_id, Decision.APPROVE, decided_by="owner")
                done += protected(**args) == "refunded"
        return done / (time.perf_counter() - start)
