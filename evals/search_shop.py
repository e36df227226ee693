"""A search for a better prompt on the made-up shop. This replays it:

recprompt improve evals/search_shop.py next_purchase --writer granite-3.3-2b --generations 1
"""

from pytest_recprompt import Model, Study, parse_titles, prompt

served_locally = {
    "api_key": "unused",
    "timeout": 3600,  # several replies at once take minutes on a CPU
    "price": (0.07, 0.14),  # a stand-in: what the paper charges its own local model, phi-4
}
small = Model(
    "granite-3.1-1b",
    id="openai/granite-3.1-1b-a400m-instruct-Q4_K_S",
    revision="0da7a48",
    api_base="http://127.0.0.1:8085/v1",
    temperature=0,
    max_tokens=20,
    **served_locally,
)
writer = Model(
    "granite-3.3-2b",
    id="openai/granite-3.3-2b-instruct-Q4_K_S",
    revision="707f574",
    api_base="http://127.0.0.1:8086/v1",
    temperature=0.7,
    max_tokens=120,
    concurrency=4,
    **served_locally,
)

next_purchase = prompt.from_file("prompts/next_purchase.yaml", parse=parse_titles, attempts=1)

study = Study(
    "next_purchase",
    prompts=[next_purchase],
    baseline=next_purchase,
    models=[small],
    datasets=["datasets/shop.jsonl"],
)
