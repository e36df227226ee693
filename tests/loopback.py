"""A simulated provider on loopback, for the real litellm to call."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
HANG_UP = None, None, {}
"""In place of a reply: close the connection with no answer."""


def completion(text="[2, 1, 3]", usage=USAGE, finish_reason="stop", **message):
    """A reply in OpenAI's format, as (status, body, headers)."""
    message = {"role": "assistant", "content": text, **message}
    choice = {"index": 0, "finish_reason": finish_reason, "message": message}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return 200, body | ({"usage": usage} if usage else {}), {}


def anthropic_message(text="[2, 1, 3]", stop_reason="end_turn", **fields):
    """A reply in Anthropic's format."""
    body = {"id": "1", "type": "message", "role": "assistant", "model": "m"}
    body |= {"content": [{"type": "text", "text": text}], "stop_reason": stop_reason}
    return 200, body | {"usage": {"input_tokens": 1000, "output_tokens": 10}} | fields, {}


def converse(text="[2, 1, 3]", stop_reason="end_turn"):
    """A reply in Bedrock's format."""
    message = {"role": "assistant", "content": [{"text": text}]}
    usage = {"inputTokens": 1000, "outputTokens": 10, "totalTokens": 1010}
    return 200, {"output": {"message": message}, "stopReason": stop_reason, "usage": usage}, {}


def failure(status, message, code=None, **headers):
    error = {"message": message, "type": "invalid_request_error", "code": code}
    return status, {"error": error, "message": message}, headers


class Server(ThreadingHTTPServer):
    """Answers with `script` first, in order, and then with `respond(request)`."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.script = [], []
        self.respond = lambda request: completion()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may give up waiting
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        script = self.server.script
        status, body, headers = script.pop(0) if script else self.server.respond(request)
        if status is None:
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"content_type": "application/json", "content_length": str(len(data))}
        given = {name.lower().replace("-", "_"): value for name, value in headers.items()}
        for name, value in (usual | given).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
