"""A chat with a simulated model that says "reply 1", "reply 2" and so on."""

from pytest_recprompt import Chat, Problem
from pytest_recprompt.prompts.phrases import Phrases

PROBLEM = Problem(
    user="u1",
    history=[
        {"id": "h1", "title": "Dune", "rating": 5.0, "review": "it's {great}", "meta": {"x": 1}},
        {"id": "h2", "title": "Amélie", "rating": 2.5},
    ],
    candidates=[{"id": "b9", "title": "Emma", "popularity": 7}, {"id": "b2", "title": "Alien"}],
    item="product",
    domain="movie",
)


def requests_of(prompt, problem=PROBLEM):
    """Every request of the prompt, and then the runner's request for the ranking."""
    requests = []

    def send(messages, settings, *, shared):
        requests.append(messages)
        return f"reply {len(requests)}"

    chat = Chat(Phrases(problem), send)
    prompt(chat)
    chat.ask(chat.closing)
    return requests
