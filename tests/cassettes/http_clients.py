"""The real HTTP clients, a simulated service on loopback, and a small engine to run them in."""

import asyncio
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.request import Request, urlopen

import aiohttp
import httpx
import openai
import requests
from loopback import Server, completion

from pytest_recprompt.cassettes.calls import MissingCallError
from pytest_recprompt.cassettes.http.recorder import Halt, HttpRecorder


class Service(Server):
    """Answers any method, by default with a text that no other reply has."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.respond = self.numbered

    def numbered(self, request):
        said = json.loads(request.body)["messages"][0]["content"]
        return completion(f"{said} #{request.number}")


class _Handler(BaseHTTPRequestHandler):
    lock = threading.Lock()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(
            method=self.command, path=self.path, body=body, headers=self.headers
        )
        with self.lock:
            self.server.requests.append(request)
            request.number = len(self.server.requests)
            scripted = self.server.script.pop(0) if self.server.script else None
        status, body, headers = scripted or self.server.respond(request)
        if status is None:  # hang up
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def chat(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


def said(body):
    return body["choices"][0]["message"]["content"]


def by_requests(url, text):
    return said(requests.post(url, json=chat(text)).json())


def by_urllib(url, text):
    with urlopen(Request(url, json.dumps(chat(text)).encode())) as response:
        return said(json.load(response))


# verify=False spares each client the loading of certificates, which plain HTTP never uses.
def by_httpx(url, text):
    return said(httpx.post(url, json=chat(text), verify=False, follow_redirects=True).json())


def by_openai(url, text):
    http = openai.DefaultHttpxClient(verify=False)
    with openai.OpenAI(base_url=url, api_key="k", http_client=http, max_retries=0) as client:
        return client.chat.completions.create(**chat(text)).choices[0].message.content


async def by_async_httpx(url, text):
    async with httpx.AsyncClient(verify=False, follow_redirects=True) as client:
        return said((await client.post(url, json=chat(text))).json())


async def by_async_openai(url, text):
    http = openai.DefaultAsyncHttpxClient(verify=False)
    client = openai.AsyncOpenAI(base_url=url, api_key="k", http_client=http, max_retries=0)
    async with client:
        return (await client.chat.completions.create(**chat(text))).choices[0].message.content


async def by_aiohttp(url, text):
    async with aiohttp.ClientSession() as session, session.post(url, json=chat(text)) as response:
        return said(await response.json())


BLOCKING = [by_requests, by_urllib, by_httpx, by_openai]
CLIENTS = [*BLOCKING, by_async_httpx, by_async_openai, by_aiohttp]


class Cell:
    """A store and a sender in memory. `record` and `replay` return each problem's requests."""

    def __init__(self, calls=()):
        self.calls = {call.key: call for call in calls}
        self.admitted, self.settled, self.refusal = 0, [], None
        self.get = self.calls.get

    def add(self, call):
        assert call.key not in self.calls
        self.calls[call.key] = call

    def admit(self, tokens):
        if self.refusal:
            raise self.refusal
        self.admitted += 1
        return self.settled.append

    def record(self, rank, problems=("a",), concurrency=1, refusal=None):
        self.refusal = refusal
        return self._run(rank, problems, concurrency, live=True)

    def replay(self, rank, problems=("a",), concurrency=1):
        self.refusal = MissingCallError()
        return self._run(rank, problems, concurrency, live=False)

    def _run(self, rank, problems, concurrency, live):
        recorder = HttpRecorder("mine", None, self, self.admit, live=live)

        def one(problem):
            try:
                with recorder.problem() as made:
                    made.result = rank(problem)
            except (Exception, Halt) as error:
                made.result = error
            return made

        async def one_task(problem, slots):
            async with slots:
                try:
                    with recorder.problem() as made:
                        try:
                            made.result = await rank(problem)
                        except (Exception, Halt):
                            await made.finish_tasks()
                            raise
                except (Exception, Halt) as error:
                    made.result = error
                return made

        async def all_tasks():
            slots = asyncio.Semaphore(concurrency)
            return await asyncio.gather(*(one_task(problem, slots) for problem in problems))

        with recorder.patched():
            if inspect.iscoroutinefunction(rank):
                return asyncio.run(all_tasks())
            with ThreadPoolExecutor(concurrency) as pool:
                return list(pool.map(one, problems))


def results(problems):
    return [made.result for made in problems]
