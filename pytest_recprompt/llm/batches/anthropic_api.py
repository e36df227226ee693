"""Anthropic's Message Batches, through its SDK: litellm cannot create or list them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from pytest_recprompt.llm.batches.api import BatchApi, BatchResult, BatchStatus
from pytest_recprompt.llm.model import Model

# isort: split
import anthropic
import httpx
import litellm
from anthropic.resources.messages.batches import Batches
from litellm.llms.anthropic.chat.transformation import AnthropicConfig

_BETAS = "anthropic-beta"
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class AnthropicApi(BatchApi):
    most_requests, most_bytes = 100_000, 250 * 10**6
    finds_for_certain = False

    def __init__(self, model: Model, provider: str) -> None:
        super().__init__(model, provider)
        self._betas: set[str] = set()

    def prepare(self, lines: Sequence[bytes]) -> str:
        """Return the latest batch's id as the marker, since a batch has no name or metadata."""
        return next((batch.id for batch in self._batches.list(limit=1).data), "")

    def create(self, lines: Sequence[bytes], marker: str) -> str:
        headers = {_BETAS: ",".join(sorted(self._betas))} if self._betas else {}
        requests = [json.loads(line) for line in lines]
        return self._batches.create(requests=requests, extra_headers=headers).id

    def find(self, marker: str, size: int) -> list[str]:
        if marker:  # this fails in another workspace, where the list would lack our batch
            self._batches.retrieve(marker)
        later = takewhile(lambda batch: batch.id != marker, self._batches.list(limit=1000))
        return [batch.id for batch in later if _size(batch.request_counts) == size]

    def status(self, id: str) -> BatchStatus:
        batch = self._batches.retrieve(id)
        text = batch.processing_status
        return BatchStatus(text, text == "ended", bool(batch.cancel_initiated_at))

    def results(self, id: str) -> Iterator[BatchResult]:
        for row in self._batches.results(id):
            result: Any = row.result.to_dict(mode="json", warnings=False)
            if result["type"] == "succeeded":
                yield BatchResult(row.custom_id, 200, result["message"])
            else:
                error = result.get("error", {}).get("error") or f"the request {result['type']}"
                kind = error.get("type") if isinstance(error, dict) else None
                yield BatchResult(row.custom_id, _STATUSES.get(kind or "", 503), error)

    def clean_up(self, marker: str) -> None:
        """Nothing is uploaded to Anthropic."""

    def _entry(self, custom_id: str, request: Mapping[str, Any]) -> dict[str, Any]:
        self._betas.update(filter(None, request["headers"].get(_BETAS, "").split(",")))
        return {"custom_id": custom_id, "params": request["complete_input_dict"]}

    def _response(self, body: Any) -> Any:
        body["usage"].pop("service_tier", None)
        return AnthropicConfig().transform_parsed_response(
            body, httpx.Response(200), litellm.ModelResponse(), json_mode=True
        )

    @cached_property
    def _batches(self) -> Batches:
        """A client with the address and the credentials that litellm would use."""
        request = self._unsent([{"role": "user", "content": "Hello"}], self.model.settings)
        headers = {name.lower(): value for name, value in request["headers"].items()}
        key, bearer = headers.pop("x-api-key", None), headers.pop("authorization", None)
        for name in "accept", "content-type":
            headers.pop(name, None)
        client = anthropic.Anthropic(
            base_url=request["api_base"].removesuffix("/v1/messages"),
            api_key=key,
            auth_token=bearer and bearer.removeprefix("Bearer "),
            default_headers=headers,
            max_retries=0,
        )
        return client.messages.batches


def _size(counts: Any) -> int:
    return int(
        counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired
    )
