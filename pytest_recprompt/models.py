"""The paper's twelve models, with the versions and prices of Table 1 in arXiv:2507.13525.

Their names, ids and settings are part of every cassette key, so they may never change.
`model.replace(...)` makes a variant, such as one on another host.
"""

from pytest_recprompt.llm.model import Model

__all__ = [
    "PAPER",
    "amazon_nova_lite",
    "claude_3_5_haiku",
    "claude_3_7_sonnet",
    "claude_3_7_sonnet_thinking",
    "gpt_4_1",
    "gpt_4_1_mini",
    "gpt_4o_mini",
    "llama3_3_70b",
    "o3",
    "o3_mini",
    "o4_mini",
    "phi_4",
]

_OUTPUT_TOKENS = 2048
_THINKING_TOKENS = 8000


def _bedrock(name: str, id: str, price: tuple[float, float]) -> Model:
    return Model(name, id=f"bedrock/us.{id}", price=price, max_tokens=_OUTPUT_TOKENS)


gpt_4o_mini = Model("gpt-4o-mini", id="gpt-4o-mini-2024-07-18", price=(0.15, 0.6))
gpt_4_1_mini = Model("gpt-4.1-mini", id="gpt-4.1-mini-2025-04-14", price=(0.4, 1.6))
gpt_4_1 = Model("gpt-4.1", id="gpt-4.1-2025-04-14", price=(2, 8))

# Reasoning models refuse a temperature.
o3_mini = Model("o3-mini", id="o3-mini-2025-01-31", price=(1.1, 4), temperature=None)
o4_mini = Model("o4-mini", id="o4-mini-2025-04-16", price=(1.1, 4), temperature=None)
o3 = Model("o3", id="o3-2025-04-16", price=(10, 40), temperature=None)

llama3_3_70b = _bedrock("llama3.3-70b", "meta.llama3-3-70b-instruct-v1:0", (0.72, 0.72))
amazon_nova_lite = _bedrock("amazon-nova-lite", "amazon.nova-lite-v1:0", (0.06, 0.24))

# The authors ran it locally and priced it by public offers. This is one host that serves it.
phi_4 = Model("phi-4", id="deepinfra/microsoft/phi-4", price=(0.07, 0.14))

claude_3_5_haiku = _bedrock(
    "claude-3.5-haiku", "anthropic.claude-3-5-haiku-20241022-v1:0", (0.8, 4)
)
claude_3_7_sonnet = _bedrock(
    "claude-3.7-sonnet", "anthropic.claude-3-7-sonnet-20250219-v1:0", (3, 15)
)
# Thinking allows no temperature, and its tokens count towards max_tokens.
claude_3_7_sonnet_thinking = claude_3_7_sonnet.replace(
    name="claude-3.7-sonnet-thinking",
    temperature=None,
    thinking={"type": "enabled", "budget_tokens": _THINKING_TOKENS},
    max_tokens=_THINKING_TOKENS + _OUTPUT_TOKENS,
)

PAPER = [
    gpt_4o_mini,
    gpt_4_1_mini,
    gpt_4_1,
    o3_mini,
    o4_mini,
    o3,
    llama3_3_70b,
    amazon_nova_lite,
    phi_4,
    claude_3_5_haiku,
    claude_3_7_sonnet,
    claude_3_7_sonnet_thinking,
]
