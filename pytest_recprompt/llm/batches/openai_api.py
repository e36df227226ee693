"""OpenAI's batch protocol, which Azure and compatible servers speak too, through litellm."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from time import monotonic, sleep
from typing import Any

from pytest_recprompt.llm.batches import BATCH_DEPLOYMENT, BatchApiError, NoBatchesError
from pytest_recprompt.llm.batches.api import BatchApi, BatchResult, BatchStatus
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
_NOT_ABOUT_THE_CONNECTION = "metadata", "logger_fn", BATCH_DEPLOYMENT
_NOT_RUN = "batch_expired", "batch_cancelled", "timeout", "server_error"
_NO_TOKENS_LEFT = "max_tokens or model output limit was reached"
_FIRST_WAIT, _LONGEST_WAIT, _SECONDS_TO_PROCESS = 0.25, 10, 1800


class OpenAiApi(BatchApi):
    most_requests, most_bytes = 50_000, 199 * 10**6
    finds_for_certain = True

    def prepare(self, lines: Sequence[bytes]) -> str:
        file = "recprompt.jsonl", b"\n".join([*lines, b""]), "application/jsonl"
        upload = self._call("create_file", file=file, purpose="batch")
        try:
            self._wait_until_processed(upload)
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self.clean_up(upload.id)
            raise
        return str(upload.id)

    def _wait_until_processed(self, upload: Any) -> None:
        """Wait for the provider to read an upload. Azure refuses a batch until it has."""
        # Other servers may call a file "uploaded" for good.
        unready = {"pending", "running", *(["uploaded"] if self.provider == "azure" else [])}
        wait, deadline = _FIRST_WAIT, monotonic() + _SECONDS_TO_PROCESS
        while upload.status in unready and monotonic() < deadline:
            sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
            upload = self._call("file_retrieve", file_id=upload.id)
        if upload.status in (*unready, "error"):
            cause = upload.status_details or f"its status is {upload.status}"
            text = f"the provider did not process the batch's upload: {cause}"
            raise BatchApiError(Failure(text, text, 400), self.model)

    def clean_up(self, marker: str) -> None:
        self._call("file_delete", file_id=marker)

    def create(self, lines: Sequence[bytes], marker: str) -> str:
        fields = {"completion_window": "24h", "endpoint": _ENDPOINT, "input_file_id": marker}
        return str(self._call("create_batch", **fields).id)

    def find(self, marker: str, size: int) -> list[str]:
        # This fails in another account, where an empty list would wrongly mean no batch.
        uploaded = self._call("file_retrieve", file_id=marker).created_at
        after: dict[str, str] = {}
        while True:
            page = self._call("list_batches", limit=100, **after)
            if found := [batch.id for batch in page.data if batch.input_file_id == marker]:
                return found
            if not (page.data and page.has_more) or page.data[-1].created_at < uploaded - 3600:
                return []
            after = {"after": page.data[-1].id}

    def status(self, id: str) -> BatchStatus:
        batch, error = self._call("retrieve_batch", batch_id=id), None
        if batch.status == "failed":
            causes = (batch.errors and batch.errors.data) or []
            text = " ".join(dict.fromkeys(f"{cause.code}: {cause.message}" for cause in causes))
            error = BatchApiError(Failure(text or "the batch failed", text, 400), self.model)
        counts = batch.request_counts
        done = f", {counts.completed:,} done" if counts and counts.completed else ""
        return BatchStatus(
            batch.status + done, batch.status in _ENDED, "cancel" in batch.status, error
        )

    def results(self, id: str) -> Iterator[BatchResult]:
        batch = self._call("retrieve_batch", batch_id=id)
        requests = cache(lambda: self._requests(batch.input_file_id))
        for file in filter(None, (batch.output_file_id, batch.error_file_id)):
            for result in filter(None, map(_result, self._rows(file))):
                if result.status == 400 and _NO_TOKENS_LEFT in json.dumps(result.body):
                    yield BatchResult(
                        result.custom_id, 200, _cut_off(requests().get(result.custom_id))
                    )
                else:
                    yield result

    def _rows(self, file: str) -> Iterator[dict[str, Any]]:
        """Yield the rows of a file at the provider, and skip any damaged line."""
        for line in self._call("file_content", file_id=file).content.splitlines():
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict) and "custom_id" in row:
                    yield row

    def _requests(self, file: str) -> dict[str, Any]:
        """Return the bodies in an upload by their ids, or none if the provider will not give it."""
        try:
            with self.calling():
                return {row["custom_id"]: row["body"] for row in self._rows(file)}
        except BatchApiError as error:
            if error.is_outage:
                raise
            return {}

    def _entry(self, custom_id: str, request: Mapping[str, Any]) -> dict[str, Any]:
        given = request["complete_input_dict"]
        body = {name: value for name, value in given.items() if name not in _CLIENT_OPTIONS}
        body |= given.get("extra_body") or {}
        body["model"] = self.model.settings.get(BATCH_DEPLOYMENT) or body["model"]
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


def _result(row: Mapping[str, Any]) -> BatchResult | None:
    if (response := row.get("response")) and response.get("body"):
        return BatchResult(row["custom_id"], response.get("status_code", 200), response["body"])
    if error := row.get("error"):
        is_unrun = any(word in json.dumps(error) for word in _NOT_RUN)
        return BatchResult(row["custom_id"], 503 if is_unrun else 400, error)
    return None


def _cut_off(request: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the empty, cut-off reply that litellm makes of this error in an ordinary call.

    OpenAI sends the error when the token limit is spent before any text. It has no token counts,
    so litellm counts the request's.
    """
    message = {"role": "assistant", "content": ""}
    reply: dict[str, Any] = {"choices": [{"finish_reason": "length", "message": message}]}
    if request:
        tokens = litellm.token_counter(request["model"], messages=request["messages"])
        reply["usage"] = {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}
    return reply
