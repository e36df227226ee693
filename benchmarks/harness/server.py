"""The simulated model behind OpenAI's chat API, on loopback. It notes every call."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from typing import NamedTuple, Self

from harness.simulated import reply


class Call(NamedTuple):
    messages: list[dict[str, str]]
    arrived: float
    answered: float


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int = 0, latency: float = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.latency = latency
        self.calls: list[Call] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def most_in_flight(self) -> int:
        steps = [step for call in self.calls for step in [(call.arrived, 1), (call.answered, -1)]]
        return max(accumulate(change for _, change in sorted(steps)))


class _Handler(BaseHTTPRequestHandler):
    server: Server
    # Connections are kept, as providers keep them, and no reply waits for an acknowledgement.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        arrived = time.perf_counter()
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps(_completion(request["messages"], request["model"])).encode()
        time.sleep(max(arrived + self.server.latency - time.perf_counter(), 0))
        self.server.calls.append(Call(request["messages"], arrived, time.perf_counter()))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _completion(messages: list[dict[str, str]], model: str) -> dict[str, object]:
    text, read, written = reply(messages, model)
    message = {"role": "assistant", "content": text}
    return {
        "id": "simulated",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }
