"""Where requests go, and what they carry."""

import ssl
import subprocess

from opentelemetry import baggage, context, trace

from gate_client import Gate, Unavailable
from tests.sdk.raising import raised
from tests.sdk.relay import Relay


def test_proxy_variables_do_not_reroute_the_key(both, relay_to, monkeypatch):
    proxy = relay_to(both)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "")
    assert both.tool("search", Gate(both.site.url, both.key, retry_for=0).tool)() == "done"
    assert proxy.requests == []


def test_one_connection_serves_successive_requests(both, relay_to):
    relay = relay_to(both)
    both.tool("search")()
    proposal, report = relay.requests
    assert proposal.port == report.port


def test_the_current_span_is_passed_on_without_baggage(both, relay_to):
    relay = relay_to(both)
    search = both.tool("search")
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(1)))
    attached = context.attach(baggage.set_baggage("user", "private", trace.set_span_in_context(span)))
    search()
    context.detach(attached)
    search()
    parents = [request.headers["traceparent"] for request in relay.requests]
    assert parents == [f"00-{0xABC:032x}-{0xDEF:016x}-01"] * 2 + [None] * 2
    assert not any("baggage" in request.headers for request in relay.requests)


def test_tls_is_verified(both, tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=gate"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(cert, key)
    relay = Relay(both.site.url, serving)

    def search(**options):
        return both.tool("search", Gate(relay.url, both.key, retry_for=0, **options).tool)()

    try:
        assert "CERTIFICATE_VERIFY_FAILED" in str(raised(Unavailable, search))
        assert (both.ran, relay.requests) == ([], [])
        assert search(tls=ssl.create_default_context(cafile=cert)) == "done"
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert search() == "done"
    finally:
        relay.close()
