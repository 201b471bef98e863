"""The `GATE_*` environment variables."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import BeforeValidator, ByteSize, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from gate_client.session import is_loopback
from gate_service.core.policy import parse_duration

DEFAULT_PORT = 8420

Milliseconds = Annotated[int, BeforeValidator(lambda v: parse_duration(v) if isinstance(v, str) else v)]


class GateSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GATE_", env_ignore_empty=True, hide_input_in_errors=True)


class Settings(GateSettings):
    home: Path = Field(default_factory=lambda: user_data_path("gate", appauthor=False))
    policy: Path | None = None
    secret_keys: SecretStr | None = None
    redis_url: SecretStr | None = None
    redis_managed: bool = False
    public_url: str = f"http://localhost:{DEFAULT_PORT}"
    allow_plain_http: bool = False
    retention: Milliseconds = parse_duration("30d")
    report_within: Milliseconds = parse_duration("1h")
    max_open_calls: int = Field(2_000, gt=0)
    max_stored_bytes: ByteSize = Field(ByteSize(2 << 30), gt=0)
    proposals_per_second: int = Field(2_000, gt=0)
    refusals_per_second: float = Field(2, gt=0)

    @property
    def policy_file(self) -> Path:
        return self.policy or self.home / "gate.yaml"

    @property
    def keyring_file(self) -> Path:
        return self.home / "keyring"

    @property
    def sqlite_file(self) -> Path:
        return self.home / "gate.db"

    @model_validator(mode="after")
    def _check_public_url(self) -> Self:
        self.public_url = self.public_url.rstrip("/")
        url = urlsplit(self.public_url)
        if url.scheme not in ("http", "https") or not url.hostname or set("?#@ ") & set(self.public_url):
            raise ValueError(
                "GATE_PUBLIC_URL must look like https://gate.example.com or https://example.com/gate"
            )
        if url.scheme == "http" and not is_loopback(url.hostname) and not self.allow_plain_http:
            raise ValueError(
                "GATE_PUBLIC_URL is plain HTTP off loopback, where anyone on the path could read a link. "
                "Use https, or set GATE_ALLOW_PLAIN_HTTP=1"
            )
        return self
