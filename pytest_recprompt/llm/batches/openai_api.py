"""OpenAI's batch protocol, which Azure and compatible servers speak too, through litellm."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_recprompt.llm.batches.api import BatchApi, Result, Status, json_lines
from pytest_recprompt.llm.batches.errors import NoBatchesError
from pytest_recprompt.llm.faults import Failure
from pytest_recprompt.llm.key import generation_settings

# isort: split
import litellm
from litellm.litellm_core_utils.llm_response_utils.convert_dict_to_response import (
    convert_to_model_response_object,
)

_ENDPOINT = "/v1/chat/completions"
_ENDED = "completed", "failed", "expired", "cancelled"
_CLIENT_OPTIONS = "extra_body", "extra_headers", "extra_query", "timeout"
_NOT_ABOUT_THE_CONNECTION = "metadata", "logger_fn"
_NOT_RUN = "batch_expired", "batch_cancelled", "timeout", "server_error"


class OpenAiApi(BatchApi):
    most_requests, most_bytes = 50_000, 199 * 10**6
    finds_for_certain = True

    def prepare(self, lines: Sequence[bytes]) -> str:
        file = "recprompt.jsonl", b"\n".join([*lines, b""]), "application/jsonl"
        return str(self._call("create_file", file=file, purpose="batch").id)

    def create(self, lines: Sequence[bytes], marker: str) -> str:
        fields = {"completion_window": "24h", "endpoint": _ENDPOINT, "input_file_id": marker}
        return str(self._call("create_batch", **fields).id)

    def find(self, marker: str, size: int) -> list[str]:
        # Another account, whose list would lack the batch, does not know its file either.
        uploaded = self._call("file_retrieve", file_id=marker).created_at
        after: dict[str, str] = {}
        while True:
            page = self._call("list_batches", limit=100, **after)
            if found := [one.id for one in page.data if one.input_file_id == marker]:
                return found
            if not (page.data and page.has_more) or page.data[-1].created_at < uploaded - 3600:
                return []
            after = {"after": page.data[-1].id}

    def status(self, id: str) -> Status:
        batch, error = self._call("retrieve_batch", batch_id=id), None
        if batch.status == "failed":
            causes = (batch.errors and batch.errors.data) or []
            text = " ".join(dict.fromkeys(f"{one.code}: {one.message}" for one in causes))
            error = self._error(Failure(text or "the batch failed", text, 400, {}, ""))
        counts = batch.request_counts
        done = f", {counts.completed:,} done" if counts and counts.completed else ""
        return Status(batch.status + done, batch.status in _ENDED, "cancel" in batch.status, error)

    def results(self, id: str) -> Iterator[Result]:
        batch = self._call("retrieve_batch", batch_id=id)
        for file in filter(None, (batch.output_file_id, batch.error_file_id)):
            for row in json_lines(self._call("file_content", file_id=file).content):
                if (response := row.get("response")) and response.get("body"):
                    yield Result(
                        row["custom_id"], response.get("status_code", 200), response["body"]
                    )
                elif error := row.get("error"):
                    is_unrun = any(word in json.dumps(error) for word in _NOT_RUN)
                    yield Result(row["custom_id"], 503 if is_unrun else 400, error)

    def _entry(self, custom_id: str, request: Mapping[str, Any]) -> dict[str, Any]:
        given = request["complete_input_dict"]
        body = {name: value for name, value in given.items() if name not in _CLIENT_OPTIONS}
        body |= given.get("extra_body") or {}
        return {"custom_id": custom_id, "method": "POST", "url": _ENDPOINT, "body": body}

    def _response(self, body: Any) -> Any:
        return convert_to_model_response_object(body, litellm.ModelResponse())

    def _call(self, function: str, **fields: Any) -> Any:
        settings = self.model.settings
        skipped = {*generation_settings(settings), *_NOT_ABOUT_THE_CONNECTION}
        given = {k: v for k, v in settings.items() if v is not None and k not in skipped}
        if self.provider == "hosted_vllm":  # or litellm would use OpenAI's address and key
            base, key = given.get("api_base"), given.get("api_key")
            *_, key, base = litellm.get_llm_provider(self.model.id, self.provider, base, key)
            if not base:
                raise NoBatchesError("it has no api_base")
            given |= {"api_base": base, "api_key": key or "none"}
        elif "base_url" in given:
            given["api_base"] = given.pop("base_url")
        ours = {"custom_llm_provider": self.provider, "max_retries": 0}
        return getattr(litellm, function)(**given | ours | fields)
