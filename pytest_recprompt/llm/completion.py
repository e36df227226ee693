"""Getting a model's reply: through litellm, or from the function that stands for the model."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_recprompt.llm.model import Completion, Model, ModelError, Reply
from pytest_recprompt.llm.secrets import redact
from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import printable


def completer(model: Model) -> Callable[[Model, Sequence[Message], Mapping[str, Any]], Completion]:
    """Return the function that calls a model. This imports litellm, if the model needs it."""
    if model.call:
        return _complete_by_function
    from pytest_recprompt.llm import provider

    return provider.complete


def _complete_by_function(
    model: Model, messages: Sequence[Message], settings: Mapping[str, Any]
) -> Completion:
    assert model.call
    started = time.perf_counter()
    try:
        reply = model.call([dict(message) for message in messages])
    except Exception as error:
        said = printable(redact(f"{type(error).__name__}: {error}", settings)[:600])
        raise ModelError(f"Model {model.name!r} failed: {said}") from None
    if not isinstance(reply, str | Reply):
        raise ModelError(
            f"Model {model.name!r}: call= must return a string or a Reply, "
            f"not {type(reply).__name__}."
        )
    latency = time.perf_counter() - started
    return Completion(Reply(reply) if isinstance(reply, str) else reply, latency=latency)
