"""Simulated batch APIs of OpenAI, Azure and Anthropic on loopback, for the real clients to call.

What they send is built with the SDKs' own types. No real model is involved.
"""

import itertools
import json
import math
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse
from loopback import Server, anthropic_message, completion, failure
from openai.types import Batch
from simulated import reply_to

from pytest_recprompt import Model

KEY = "sk-not-a-real-key"
UNFINISHED = "unfinished"
"""In place of a reply: the batch ends before this request has run."""

_IDS = {
    "openai": "gpt-4.1-mini",
    "azure": "azure/deployment",
    "hosted_vllm": "hosted_vllm/served",
    "anthropic": "anthropic/claude-haiku-4-5",
}
_ANTHROPIC_ERRORS = {400: "invalid_request_error", 402: "billing_error", 500: "api_error"}


def reply_of_length(provider, tokens, read=1000, text="[2, 1, 3]"):
    """Return a reply that counts so many output tokens."""
    if provider == "anthropic":
        return anthropic_message(text, usage={"input_tokens": read, "output_tokens": tokens})
    return completion(text, {"prompt_tokens": read, "completion_tokens": tokens})


def text_of(body):
    contents = (message["content"] for message in body["messages"])
    return "\n".join(one if isinstance(one, str) else one[0]["text"] for one in contents)


class BatchServer(Server):
    """`answer(body)` gives a request's text, its whole reply, or UNFINISHED.

    `around(step, serve)` stands around each HTTP request, and returns (status, body) or None.
    """

    def __init__(self, provider):
        super().__init__()
        self.RequestHandlerClass, self.provider = _Handler, provider
        self.files, self.batches, self.billed, self.headers = {}, [], [], []
        self.answer = lambda body: reply_to([{"content": text_of(body)}]).text
        self.around = lambda step, serve: serve()
        self.polls, self.room, self.page, self.ending = 1, math.inf, 100, "completed"
        self.statuses, self.file_numbers = {}, itertools.count()
        self.upload_statuses = ["pending", "running"] * (provider == "azure") + ["processed"]

    def model(self, name="sim", **options):
        base = self.url + ("/v1" if self.provider in ("openai", "hosted_vllm") else "")
        usual = {"id": _IDS[self.provider], "api_base": base, "api_key": KEY, "price": (1, 2)}
        version = {"api_version": "2024-10-21"} if self.provider == "azure" else {}
        return Model(name, **usual | version | options)

    @property
    def sizes(self):
        return [len(batch.requests) for batch in self.batches]

    @property
    def uploads(self):
        return [id for id in self.files if id.startswith("file-")]

    def add_batch(self, requests, file=None):
        """`requests` has a body for each custom_id."""
        batch = SimpleNamespace(id=f"batch_{len(self.batches)}", requests=requests, file=file)
        batch.polls, batch.ending, batch.replies = 0, self.ending, {}
        if len(requests) > self.room:
            batch.ending = "failed"
        else:
            batch.replies = {id: self._reply(body) for id, body in requests.items()}
        self.batches.append(batch)
        return batch

    def route(self, method, path, query, content, headers):
        """Returns the name of the step, and the function that serves it."""
        parts = re.sub(r"^(/openai|/v1)(/messages(?=/))?/", "", path).split("/")
        batch = next((one for one in self.batches if one.id in parts), None)
        match method, *parts:
            case "POST", "files":
                return "upload", lambda: self._upload(content, headers["content-type"])
            case "POST", "batches":
                return "create", lambda: self._create(json.loads(content))
            case "POST", *_:
                self.requests.append(json.loads(content))
                return "call", lambda: self._reply(self.requests[-1])[:2]
            case "GET", "batches":
                return "list", lambda: self._list(query)
            case "GET", "batches", _ if batch:
                batch.polls += 1
                return "poll", lambda: (200, self._described(batch))
            case "GET", "batches", _, "results" if batch:
                return "download", lambda: (200, _lines(self._anthropic_results(batch)))
            case "GET", "files", id if id in self.files:
                return "file", lambda: self._next_status(id)
            case "DELETE", "files", id if id in self.files:
                return "delete", lambda: self._delete(id)
            case "GET", "files", id, "content" if id in self.files:
                return "download", lambda: (200, self.files[id])
        return "unknown", lambda: failure(404, "There is no such thing.")[:2]

    def _reply(self, body):
        reply = self.answer(body)
        if isinstance(reply, str) and reply != UNFINISHED:
            reply = (anthropic_message if self.provider == "anthropic" else completion)(reply)
        if reply[0] == 200:
            self.billed.append(body)
        return reply

    def _upload(self, content, kind):
        form = BytesParser().parsebytes(f"content-type: {kind}\n\n".encode() + content)
        fields = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in form.get_payload()
        }
        assert fields["purpose"] == b"batch"
        self.files[id := f"file-{next(self.file_numbers)}"] = fields["file"]
        self.statuses[id] = list(self.upload_statuses)
        return 200, _file(id, self.statuses[id][0])

    def _next_status(self, id):
        self.statuses[id] = self.statuses[id][1:] or self.statuses[id]
        return 200, _file(id, self.statuses[id][0])

    def _delete(self, id):
        del self.files[id]
        return 200, {"id": id, "object": "file", "deleted": True}

    def _create(self, body):
        if self.provider == "anthropic":
            entries = body["requests"]
            if len(entries) > self.room:
                return failure(429, "This batch would exceed your queue's limit.")[:2]
        elif self.statuses[body["input_file_id"]][0] != "processed":
            return failure(400, "The input file is not in the 'processed' state.")[:2]
        else:
            entries = list(map(json.loads, self.files[body["input_file_id"]].splitlines()))
            assert {(one["method"], one["url"]) for one in entries} == {("POST", body["endpoint"])}
        requests = {one["custom_id"]: one.get("params") or one["body"] for one in entries}
        assert len(requests) == len(entries)
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", id) for id in requests)
        return 200, self._described(self.add_batch(requests, body.get("input_file_id")))

    def _list(self, query):
        ids = [batch.id for batch in reversed(self.batches)]
        after = query.get("after") or query.get("after_id")
        rest = self.batches[::-1][ids.index(after) + 1 if after else 0 :]
        page = rest[: min(int(query["limit"]), self.page)]
        ends = {"first_id": page[0].id, "last_id": page[-1].id} if page else {}
        data = [self._described(batch) for batch in page]
        return 200, {"object": "list", "data": data, "has_more": len(rest) > len(page), **ends}

    def _described(self, batch):
        has_ended, size = batch.polls > self.polls, len(batch.requests)
        if self.provider == "anthropic":
            now, results = datetime.now(UTC), self._anthropic_results(batch)
            kinds = (
                [one["result"]["type"] for one in results] if has_ended else ["processing"] * size
            )
            names = "processing", "succeeded", "errored", "canceled", "expired"
            return MessageBatch(
                id=batch.id,
                type="message_batch",
                created_at=now,
                expires_at=now,
                cancel_initiated_at=now if has_ended and batch.ending == "cancelled" else None,
                processing_status="ended" if has_ended else "in_progress",
                request_counts={name: kinds.count(name) for name in names},
                results_url=f"{self.url}/v1/messages/batches/{batch.id}/results" * has_ended
                or None,
            ).to_dict(mode="json")
        fields = self._openai_files(batch) if has_ended else {}
        if has_ended and batch.ending == "failed":
            error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}
            fields["errors"] = {"object": "list", "data": [error]}
        return Batch(
            id=batch.id,
            object="batch",
            completion_window="24h",
            created_at=int(time.time()),
            endpoint="/v1/chat/completions",
            input_file_id=batch.file or "file-of-another",
            status=batch.ending if has_ended else "in_progress",
            **fields,
        ).to_dict(mode="json")

    def _openai_files(self, batch):
        rows = {}
        for id, reply in reversed(batch.replies.items()):
            row = {"id": "1", "custom_id": id, "response": None, "error": None}
            if reply == UNFINISHED:
                row["error"] = {"code": f"batch_{batch.ending}", "message": "It was not run."}
            else:
                row["response"] = {"status_code": reply[0], "request_id": "1", "body": reply[1]}
            rows.setdefault("output" if reply[0] == 200 else "error", []).append(row)
        self.files |= {f"{batch.id}-{kind}": _lines(own) for kind, own in rows.items()}
        return {f"{kind}_file_id": f"{batch.id}-{kind}" for kind in rows}

    def _anthropic_results(self, batch):
        rows = []
        for id, reply in reversed(batch.replies.items()):
            if reply == UNFINISHED:
                result = {"type": "canceled" if batch.ending == "cancelled" else "expired"}
            elif reply[0] == 200:
                usage = reply[1]["usage"] | {"service_tier": "batch"}
                result = {"type": "succeeded", "message": reply[1] | {"usage": usage}}
            else:
                error = {"type": _ANTHROPIC_ERRORS[reply[0]], "message": reply[1]["message"]}
                result = {"type": "errored", "error": {"type": "error", "error": error}}
            rows.append(MessageBatchIndividualResponse(custom_id=id, result=result).to_dict())
        return rows


def _file(id, status):
    # Not built with OpenAI's type, which lacks Azure's statuses.
    fields = {"bytes": 1, "filename": "f", "purpose": "batch", "status": status}
    return {"id": id, "object": "file", "created_at": int(time.time()), **fields}


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url, server = urlsplit(self.path), self.server
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        query = dict(parse_qsl(url.query))
        step, serve = server.route(self.command, url.path, query, content, self.headers)
        server.headers.append((step, self.headers))
        if KEY not in str(self.headers):
            reply = failure(401, "Incorrect API key.")
        elif not (reply := server.around(step, serve)):
            return
        data = reply[1] if isinstance(reply[1], bytes) else json.dumps(reply[1]).encode()
        with suppress(ConnectionError):
            self.send_response(reply[0])
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass
