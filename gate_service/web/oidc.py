"""Signing in through an OpenID Connect provider: the code flow with PKCE.

Nothing is stored before it succeeds. The tab that starts it keeps the PKCE verifier, and both `state` and
`nonce` follow from that, so only that tab can finish it.
"""

import logging
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError  # type: ignore[import-untyped, unused-ignore]
from authlib.integrations.starlette_client import OAuth  # type: ignore[import-untyped, unused-ignore]
from joserfc.errors import JoseError
from pydantic import Field

from gate_service.actions.challenges import check_challenge, new_challenge, spend_challenge
from gate_service.actions.sessions import Halves, Session, start_session
from gate_service.actions.transactions import Txn, transact
from gate_service.core.refusals import Refusal
from gate_service.settings import Settings
from gate_service.web.visits import Body, Json, Visit

log = logging.getLogger("gate.oidc")

# ASCII only, because lower-casing turns some other letters into ASCII ones.
_IDENTITY = re.compile(r"[!-~]{1,254}")


class Return(Body):
    code: str = Field(repr=False)
    state: str
    verifier: str = Field(repr=False)


class Provider:
    def __init__(self, settings: Settings) -> None:
        issuer, secret = (settings.oidc_issuer or "").rstrip("/"), settings.oidc_client_secret
        self._settings = settings
        self._expected = {
            "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
            "aud": {"essential": True, "value": settings.oidc_client_id},
        }
        self._client = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=secret.get_secret_value() if secret else None,
            server_metadata_url=f"{issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": f"openid {settings.oidc_scopes}",
                "code_challenge_method": "S256",
                "timeout": 10,
            },
        )

    async def start(self, visit: Visit, body: Body) -> Json:
        verifier = secrets.token_urlsafe(48)
        with _asking_provider():
            started = await self._client.create_authorization_url(
                _callback(visit),
                state=new_challenge(visit.service, "oidc", verifier),
                nonce=_nonce(visit, verifier),
                code_verifier=verifier,
            )
        return {"url": started["url"], "verifier": verifier}

    async def finish(self, visit: Visit, body: Return) -> Json:
        challenge = check_challenge(visit.service, body.state, "oidc", body.verifier)
        with _asking_provider():
            claims = await self._claims(visit, body)
        identity, groups = identify(claims, self._settings)

        async def work(txn: Txn) -> Halves:
            await spend_challenge(txn, challenge)
            mapped = tuple(group for group in txn.policy.sso_groups if group in groups)
            return start_session(txn, Session(identity, "oidc-session", sso_groups=mapped))

        return visit.keep_session(await transact(visit.service, visit.caller, work))

    async def _claims(self, visit: Visit, body: Return) -> dict[str, Any]:
        client = self._client
        token = await client.fetch_access_token(_callback(visit), code=body.code, code_verifier=body.verifier)
        nonce = _nonce(visit, body.verifier)
        claims = token["userinfo"] = await client.parse_id_token(token, nonce, self._expected)
        if claims is None:
            raise Refusal("forbidden", "The identity provider sent no ID token.", cause="oidc")
        # A provider may keep the claims of a scope out of the ID token, and give them only here.
        identity = self._settings.oidc_identity_claim
        wanted = {identity, self._settings.oidc_groups_claim}
        if identity == "email":
            wanted.add("email_verified")
        if wanted - claims.keys() and "userinfo_endpoint" in client.server_metadata:
            return merge_claims(claims, await client.userinfo(token=token), identity)
        return dict(claims)


def merge_claims(signed: Mapping[str, Any], more: Mapping[str, Any], identity: str) -> dict[str, Any]:
    """Both must name one person, or one address's `email_verified` would vouch for another."""
    names = [claims[identity] for claims in (signed, more) if identity in claims]
    if more.get("sub") != signed["sub"] or names[:1] != names[-1:]:
        raise Refusal("forbidden", "The identity provider named two people.", cause="oidc")
    return {**more, **signed}


def identify(claims: Mapping[str, Any], settings: Settings) -> tuple[str, list[Any]]:
    """Who the provider vouches for, and their groups there."""
    claim = settings.oidc_identity_claim
    identity = claims.get(claim)
    if not isinstance(identity, str) or not _IDENTITY.fullmatch(identity):
        raise Refusal("forbidden", f"The identity provider gave no usable `{claim}`.", cause="oidc")
    if claim == "email" and ("@" not in identity or claims.get("email_verified") not in (True, "true")):
        raise Refusal(
            "forbidden", "The identity provider has not verified this e-mail address.", cause="oidc"
        )
    groups = claims.get(settings.oidc_groups_claim)
    return identity.lower(), groups if isinstance(groups, list) else [groups]


def _callback(visit: Visit) -> str:
    return f"{visit.service.settings.public_url}/signed-in"


def _nonce(visit: Visit, verifier: str) -> str:
    return visit.service.hasher.name(b"oidc-nonce", verifier)


@contextmanager
def _asking_provider() -> Iterator[None]:
    """Only an error's kind is logged, because its message may quote a code or a token."""
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        log.warning("A sign-in failed at the identity provider: %.40r", error.error)
        raise Refusal(
            "forbidden", "The identity provider did not confirm the sign-in.", cause="oidc"
        ) from None
    except (httpx2.HTTPError, ValueError) as error:
        log.warning("The identity provider gave no usable answer: %s", type(error).__name__)
        raise Refusal("unavailable", "The identity provider cannot be reached.", cause="oidc") from None
