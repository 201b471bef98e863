"""Where word of a call goes: to which of the policy's channels and webhooks."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from gate_service.core.calls import CallRecord
from gate_service.core.policy import USER, Approval, Policy


@dataclass(frozen=True, slots=True)
class Route:
    """One URL. Each is sent to and retried by itself, so a broken one repeats nothing on the others."""

    kind: Literal["approver", "channel", "webhook"]
    name: str
    position: int
    url: str = field(repr=False)
    private: bool = False  # only one approver reads it, so it may be sent links
    secret: str = field(default="", repr=False)

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}/{self.position}"


def route_label(key: str) -> str:
    """What a route is called in a status or a log: `owner`, `owner (2)`, `channel ops`."""
    kind, name, position = key.split("/")
    return ("" if kind == "approver" else f"{kind} ") + name + ("" if position == "1" else f" ({position})")


def is_webhook(key: str) -> bool:
    return key.startswith("webhook/")


class Routes:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        readers = Counter(url for approver in policy.approvers.values() for url in set(approver.notify))
        readers.update(url for channel in policy.channels.values() for url in channel.notify)
        self.people = [
            Route("approver", name, position, url, private=readers[url] == 1)
            for name, approver in policy.approvers.items()
            for position, url in enumerate(approver.notify, 1)
        ] + [
            Route("channel", name, position, url)
            for name, channel in policy.channels.items()
            for position, url in enumerate(channel.notify, 1)
        ]
        webhooks = [Route("webhook", name, 1, w.url, secret=w.secret) for name, w in policy.webhooks.items()]
        self.by_key = {route.key: route for route in (*self.people, *webhooks)}
        self._asked = lru_cache(maxsize=1024)(self._find_asked)

    def subscribed(self, event: str | None, agent: str) -> list[str]:
        return [
            f"webhook/{name}/1"
            for name, webhook in self._policy.webhooks.items()
            if event in webhook.events and (not webhook.agents or agent in webhook.agents)
        ]

    def awaited(self, call: CallRecord, now: int) -> tuple[str, ...]:
        """The routes to those who may decide this call at that time, and have not yet."""
        if call.state != "pending" or now >= call.deadline:
            return ()
        user = call.user if USER in call.approval.excluded else None
        asked = self._asked(call.approval, user, call.escalated(now))
        if not call.votes:
            return asked
        voted = tuple(f"approver/{self._policy.person(vote.by)}/" for vote in call.votes)
        return tuple(key for key in asked if not key.startswith(voted))

    def _find_asked(self, approval: Approval, user: str | None, escalated: bool) -> tuple[str, ...]:
        policy = self._policy
        deciders = policy.deciders(approval, user=user, escalated=escalated)
        titles = deciders.union(approval.asks(escalated)).difference(approval.excluded, [USER])
        if not approval.by:
            titles = titles.union(*map(policy.groups_of, deciders))

        def is_asked(route: Route) -> bool:
            if route.kind == "approver":
                return route.name in deciders
            return not titles.isdisjoint(policy.channels[route.name].for_ or titles)

        return tuple(route.key for route in self.people if is_asked(route))


@lru_cache(maxsize=8)
def routes_of(policy: Policy) -> Routes:
    return Routes(policy)
