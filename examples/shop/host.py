"""The application with the login. It alone says who the visitor is, and it alone gets their links."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from examples.shop import agent, model
from examples.shop.shop import Shop
from gate_client import Call, Gate

AGENT = "support-bot"


class Host:
    def __init__(self, host: Gate, bot: Gate, show_link: Callable[[Call, str], None]) -> None:
        self.gate, self.bot, self.show_link = host, bot, show_link
        self.shop = Shop()

    def chat(self, user: str | None, message: str, trace: Callable[[str], None] = print) -> str:
        run = self.gate.open_run(role="customer" if user else "guest", user=user, agent=AGENT)
        shown: set[str] = set()
        # In a deployment the agent is another process, which never holds the host's key.
        with ThreadPoolExecutor(1) as worker:
            answer = worker.submit(agent.reply, self.bot, self.shop, model.scripted, run.id, message, trace)
            try:
                while not wait([answer], timeout=0.1).done:
                    for call in self._waiting(run.id):
                        if call.id not in shown:
                            shown.add(call.id)
                            self.show_link(call, self.gate.link(call))
            finally:
                for call in self._waiting(run.id):  # the visitor has left
                    self.bot.cancel(call)
                self.gate.end_run(run, agent=AGENT)
        return answer.result()

    def _waiting(self, run: str) -> list[Call]:
        return [call for call in self.gate.pending() if call.run == run]
