"""What a report says about a model: its real id, its revision and its settings, with no secret."""

import hashlib
import json
from typing import Any, Self

import msgspec

from pytest_recprompt.llm.key import generation_settings
from pytest_recprompt.llm.model import DefaultTemperature, Model

# Any other text could be a credential under a name that we do not know.
_SAFE_TEXT = {"effort", "reasoning_effort", "summary", "tool_choice", "type", "verbosity"}
_LONGEST_SETTING = 100


class ModelIdentity(msgspec.Struct, frozen=True, kw_only=True):
    """What stood behind a model's name in a run."""

    name: str
    id: str | None
    """litellm's name for the model. None stands for a `call=` function that was given no id."""
    revision: str | None = None
    settings: dict[str, Any] = {}
    """Those that can change a reply. Free text and long values are given as a digest."""
    defaults: list[str] = []
    """The names of the settings that the user did not choose, which a model may refuse."""

    @classmethod
    def of(cls, model: Model) -> Self:
        if model.call:  # a function is given no settings
            id = None if model.id == model.name else model.id
            return cls(name=model.name, id=id, revision=model.revision)
        settings = generation_settings(model.settings)
        is_default = isinstance(model.settings["temperature"], DefaultTemperature)
        return cls(
            name=model.name,
            id=model.id,
            revision=model.revision,
            settings={name: _shown(name, value) for name, value in settings.items()},
            defaults=["temperature"] if is_default else [],
        )


def fingerprint(value: object) -> str:
    """Return a short digest that tells two values apart without showing either."""
    return "sha256:" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _shown(name: str, value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if len(json.dumps(value)) <= _LONGEST_SETTING:
        if isinstance(value, dict):
            return {key: _shown(key, inner) for key, inner in value.items()}
        if isinstance(value, str) and name in _SAFE_TEXT:
            return value
    return fingerprint(value)
