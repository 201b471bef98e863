"""The `GATE_*` variables of signing in."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import SecretStr, model_validator

from gate_client.session import is_loopback
from gate_service.core.policy import parse_duration
from gate_service.settings import GateSettings, Milliseconds


class SignInSettings(GateSettings):
    session_life: Milliseconds = parse_duration("12h")
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "email"  # besides `openid`
    oidc_identity_claim: str = "email"
    oidc_groups_claim: str = "groups"

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise ValueError("Set both GATE_OIDC_ISSUER and GATE_OIDC_CLIENT_ID, or neither")
        if self.oidc_issuer:
            url = urlsplit(self.oidc_issuer)
            if not url.hostname or url.scheme not in ("https", "http" if is_loopback(url.hostname) else None):
                raise ValueError("GATE_OIDC_ISSUER must be an https URL")
        return self
