"""A simulated provider on loopback, for the real litellm to call."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}


def completion(text="[2, 1, 3]", usage=USAGE, finish_reason="stop", **message):
    """A reply in OpenAI's format, as (status, body, headers)."""
    message = {"role": "assistant", "content": text, **message}
    choice = {"index": 0, "finish_reason": finish_reason, "message": message}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return 200, body | ({"usage": usage} if usage else {}), {}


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


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        script = self.server.script
        status, body, headers = script.pop(0) if script else self.server.respond(request)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
