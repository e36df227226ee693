"""A chat with a simulated model that says "reply 1", "reply 2" and so on."""

from types import SimpleNamespace

from pytest_recprompt import Chat, Model, Problem
from pytest_recprompt.cassettes.calls import Call
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.job import Job, Settings, solver_for
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.sources import Source
from pytest_recprompt.prompts.phrases import Phrases
from pytest_recprompt.scores.results import CellId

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

    chat = Chat(Phrases(problem), lambda: SimpleNamespace(send=send))
    prompt(chat)
    chat.ask(chat.closing)
    return requests


def rows_of(prompt, dataset, reply):
    """The rows of a simulated model that always gives this reply. Nothing touches the disk."""

    class Always(Source):
        def supply(self, request, store):
            counts = {"input_tokens": 1, "output_tokens": 1, "latency": 0.0, "price": None}
            store(Call(key=request.key, reply=reply, finish_reason="stop", **counts))

    settings = Settings("s", 3, {"ndcg": None, "hit": None}, None, frozenset(), 1)
    solver = solver_for(prompt, Model("simulated"))
    job = Job(CellId(prompt.name, "simulated", dataset.name), solver, dataset, settings, False)
    return CellPass(job, Datasets().problems(job).tasks, Always(Cassette())).rows
