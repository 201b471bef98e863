"""Signing in with a passkey, signing out, and enrolling a passkey by invitation."""

from gate_service.actions import ceremonies
from gate_service.actions.passkeys import invited_person
from gate_service.actions.sessions import end_session
from gate_service.actions.transactions import transact
from gate_service.core.refusals import Refusal
from gate_service.web.approval import explain_link, explain_outage
from gate_service.web.visits import Body, Json, Look, Visit


class Signed(Body):
    credential: Json


async def challenge(visit: Visit, body: Body) -> Json:
    return ceremonies.sign_in_options(visit.service)


async def with_passkey(visit: Visit, body: Signed) -> Json:
    return visit.keep_session(
        await transact(visit.service, visit.caller, ceremonies.sign_in, body.credential)
    )


async def sign_out(visit: Visit, body: Body) -> Json:
    await transact(visit.service, await visit.signed_in(), end_session, visit.halves)
    return visit.keep_session(None)


async def invitation(visit: Visit, body: Look) -> Json:
    person = await transact(visit.service, visit.caller, invited_person, body.link)
    return visit.view("enrol", "Create your passkey", person=person)


async def enrolment_challenge(visit: Visit, body: Body) -> Json:
    return await transact(visit.service, visit.caller, ceremonies.enrolment_options, body.link)


async def enrol(visit: Visit, body: Signed) -> Json:
    halves = await transact(visit.service, visit.caller, ceremonies.enrol, body.link, body.credential)
    return visit.view("enrolled", "Your passkey is ready") | (visit.keep_session(halves) if halves else {})


def explain_session(visit: Visit, refusal: Refusal | None) -> Json:
    if refusal is None or refusal.code == "unauthenticated":
        return visit.view(
            "signin",
            "Sign in",
            why=refusal and refusal.detail,
            sso=visit.service.settings.oidc_issuer is not None,
            public_url=visit.service.settings.public_url,
        )
    if refusal.status >= 500:
        return explain_outage(visit)
    words = "It is not yours to decide, or it has been deleted, or the address is incomplete."
    return visit.view("message", "There is nothing here for you", words=words)


def explain_invitation(visit: Visit, refusal: Refusal | None) -> Json:
    if refusal and refusal.code == "expired":
        words = "It has been used, replaced or has expired. Ask the operator for a new one."
        return visit.view("message", "This invitation no longer works", words=words)
    return explain_link(visit, refusal)
