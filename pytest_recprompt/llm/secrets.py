"""Credentials: keeping them out of messages, and standing in for them on replay."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from pytest_recprompt.llm.key import CREDENTIAL

SECRET = "[secret]"

_SHORTEST_SECRET = 6
_IN_A_URL = re.compile(r"(?<=://)[^\s/@]+(?=@)|(?<=key=)[^\s&'\"]+")


def redact(text: str, settings: Mapping[str, Any]) -> str:
    """Return the text with known secrets, and credentials in URLs, replaced by SECRET."""
    for secret in known_secrets(settings):
        text = text.replace(secret, SECRET)
    return _IN_A_URL.sub(SECRET, text)


def known_secrets(settings: Mapping[str, Any]) -> list[str]:
    """Return the credentials in the settings and in the environment, the longest first."""
    tokens = [value for name, value in os.environ.items() if name.endswith("_TOKEN")]
    secrets = {*_secrets(settings), *_secrets(os.environ), *tokens}
    secrets |= {word for secret in secrets for word in secret.split()[1:]}  # "Bearer sk-..."
    return sorted(
        (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True
    )


def _secrets(values: Mapping[str, Any], is_inside_secret: bool = False) -> Iterator[str]:
    for name, value in values.items():
        is_secret = is_inside_secret or bool(CREDENTIAL.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, is_secret)
        elif is_secret and isinstance(value, str):
            yield value


_STAND_IN = "recprompt-replay-needs-no-key"
_PROVIDERS = (
    "ANTHROPIC AZURE AZURE_OPENAI CO COHERE DEEPSEEK GEMINI GOOGLE GROQ MISTRAL OPENAI OPENROUTER "
    "TOGETHER XAI"
)


def stand_in_keys() -> AbstractContextManager[None]:
    """Give each provider's unset key a stand-in value in the environment, for the block."""
    return environment_defaults({f"{name}_API_KEY": _STAND_IN for name in _PROVIDERS.split()})


@contextmanager
def environment_defaults(defaults: Mapping[str, str]) -> Iterator[None]:
    """Set those of these environment variables that have no value, for the block."""
    # CI sets a secret that it withholds to the empty string.
    unset = {name: os.environ.get(name) for name in defaults if not os.environ.get(name)}
    os.environ.update({name: defaults[name] for name in unset})
    try:
        yield
    finally:
        for name, before in unset.items():
            if os.environ.get(name) == defaults[name]:
                del os.environ[name]
                os.environ.update({} if before is None else {name: before})
