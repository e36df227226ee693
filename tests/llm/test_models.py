"""What the real litellm sends for each of the paper's models, to a simulated provider."""

import pytest
from loopback import anthropic_message, completion, converse

from pytest_recprompt import models
from pytest_recprompt.llm.key import model_digest

THINKING = {"type": "enabled", "budget_tokens": 8000}
THOUGHT_AND_TEXT = [
    {"type": "thinking", "thinking": "Perhaps [3, 1, 2]", "signature": "s"},
    {"type": "text", "text": "[2, 1, 3]"},
]


@pytest.fixture
def sent(server):
    from pytest_recprompt.llm.provider import complete

    def ask(name, response, **changes):
        server.respond = lambda request: response
        model = getattr(models, name).replace(api_base=server.url, api_key="k", **changes)
        assert model.price == getattr(models, name).price
        messages = [{"role": "system", "content": "Rank."}, {"role": "user", "content": "These."}]
        reply = complete(model, messages, model.settings).reply
        assert (reply.text, reply.input_tokens, reply.output_tokens) == ("[2, 1, 3]", 1000, 10)
        [request] = server.requests
        del request["messages"]
        return request

    return ask


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt_4o_mini", {"model": "gpt-4o-mini-2024-07-18", "temperature": 0.1}),
        ("gpt_4_1_mini", {"model": "gpt-4.1-mini-2025-04-14", "temperature": 0.1}),
        ("gpt_4_1", {"model": "gpt-4.1-2025-04-14", "temperature": 0.1}),
        ("o3_mini", {"model": "o3-mini-2025-01-31"}),
        ("o4_mini", {"model": "o4-mini-2025-04-16"}),
        ("o3", {"model": "o3-2025-04-16"}),
        ("phi_4", {"model": "microsoft/phi-4", "temperature": 0.1}),
    ],
)
def test_openais_format(sent, name, expected):
    assert sent(name, completion()) == expected


@pytest.mark.parametrize(
    "name", ["llama3_3_70b", "amazon_nova_lite", "claude_3_5_haiku", "claude_3_7_sonnet"]
)
def test_bedrocks_format(sent, name):
    request = sent(name, converse(), aws_region_name="us-east-1")
    assert request["inferenceConfig"] == {"maxTokens": 2048, "temperature": 0.1}
    assert not request.get("additionalModelRequestFields")


def test_thinking_on_bedrock(sent):
    request = sent("claude_3_7_sonnet_thinking", converse(), aws_region_name="us-east-1")
    assert request["inferenceConfig"] == {"maxTokens": 10048}
    assert request["additionalModelRequestFields"]["thinking"] == THINKING


def test_thinking_in_anthropics_format(sent):
    own = "anthropic/claude-3-7-sonnet-20250219"
    request = sent(
        "claude_3_7_sonnet_thinking", anthropic_message(content=THOUGHT_AND_TEXT), id=own
    )
    del request["system"]
    assert request == {
        "model": "claude-3-7-sonnet-20250219",
        "max_tokens": 10048,
        "thinking": THINKING,
    }


def test_their_part_of_the_cassette_key_never_changes():
    digests = (model_digest(one.name, one.id, one.revision, one.settings) for one in models.PAPER)
    assert (
        " ".join(digest.hex()[:4] for digest in digests)
        == "9cbb c189 b98a 047b 8ac9 2a21 216c e35b e92a 0029 5695 4f22"
    )
