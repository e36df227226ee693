"""Stand-in API keys for replay: SDKs refuse to start without one, even if nothing is sent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_STAND_IN = "recprompt-replay-needs-no-key"
_PROVIDERS = (
    "ANTHROPIC AZURE AZURE_OPENAI CO COHERE DEEPSEEK GEMINI GOOGLE GROQ MISTRAL OPENAI OPENROUTER "
    "TOGETHER XAI"
)


@contextmanager
def stand_in_keys() -> Iterator[None]:
    """Give each provider's unset key a stand-in value in the environment, for the block."""
    names = (f"{provider}_API_KEY" for provider in _PROVIDERS.split())
    # CI sets a secret that it withholds to the empty string.
    unset = {name: os.environ.get(name) for name in names if not os.environ.get(name)}
    os.environ.update(dict.fromkeys(unset, _STAND_IN))
    try:
        yield
    finally:
        for name, before in unset.items():
            if os.environ.get(name) == _STAND_IN:
                del os.environ[name]
                os.environ.update({} if before is None else {name: before})
