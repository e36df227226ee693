"""vcrpy's patches of the HTTP clients, made safe for threads and for requests that must wait.

vcrpy's own cassette matches without the body, saves only on exit, and stores secrets and outages,
so its stubs are given a stand-in that asks the running problem.
"""

import asyncio
import http.client
import threading
from collections.abc import AsyncIterable, Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Protocol
from unittest import mock

from vcr import patch
from vcr.filters import decode_response
from vcr.stubs import VCRConnection

from pytest_recprompt.cassettes.http.attribution import carried_into_workers
from pytest_recprompt.cassettes.http.request import HttpRequest
from pytest_recprompt.cassettes.http.response import AskAgain, Response

_REDIRECTS = (301, 302, 303, 307, 308)
_CREDENTIAL_HEADERS = ("authorization", "cookie", "proxy-authorization")


class Sent(Protocol):
    """A request that is on its way to the real service."""

    def receive(self, response: Response) -> None: ...
    def close(self, error: BaseException | None) -> None: ...


Ask = Callable[[HttpRequest, bool], Response | Sent | None]
"""Given a request and whether its client is async, it returns any stored response.

None is for a request from outside any ranker, which is sent and not stored.
"""

# What to close when the client's call ends: vcrpy says nothing of a request that fails.
_call: ContextVar[tuple[ExitStack, bool] | None] = ContextVar("recprompt_call", default=None)
_connecting = threading.local()


class _Cassette:
    """What vcrpy's stubs take for their cassette."""

    custom_patches = ()
    write_protected = False  # a miss raises before the stubs ask
    _path = "recprompt"

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def filter_request(self, asked: Any) -> Any:
        return asked

    def can_play_response_for(self, asked: Any) -> bool:
        closing, is_async = _call.get() or (ExitStack(), True)  # Tornado's client has no wrapper
        asked.outcome = outcome = self._ask(HttpRequest(asked), is_async)
        if outcome and not isinstance(outcome, dict):
            closing.push(lambda kind, error, traceback: outcome.close(error))
        return isinstance(outcome, dict)

    def play_response(self, asked: Any) -> Any:
        return asked.outcome

    def append(self, asked: Any, response: Response) -> None:
        # aiohttp's stub has no body when the connection was lost.
        if asked.outcome and "string" in response["body"]:
            asked.outcome.receive(decode_response(response))


@contextmanager
def intercepted(ask: Ask) -> Iterator[None]:
    """Put every client's requests to `ask`."""
    wrappers: dict[str, Callable[[Any], Any]] = {
        "handle_request": _blocking,
        "handle_async_request": _awaited,
        "_request": lambda send: _following_redirects(_awaited(send)),
    }
    by_module: dict[ModuleType, dict[str, type]] = {}
    with ExitStack() as stack:
        for patcher in patch.CassettePatcherBuilder(_Cassette(ask)).build():
            name = getattr(patcher, "attribute", "")
            if name in wrappers:
                patcher.new = wrappers[name](patcher.new)
            elif name.startswith("HTTP") and _needs_its_own_classes(module := patcher.getter()):
                by_module.setdefault(module, {})[name] = patcher.new
                continue
            stack.enter_context(patcher)
        for module, stubs in by_module.items():
            stack.enter_context(_stubbed_from_outside(module, stubs))
        getresponse = _blocking(VCRConnection.getresponse)
        stack.enter_context(
            mock.patch.multiple(VCRConnection, getresponse=getresponse, connect=_connect_later)
        )
        stack.enter_context(mock.patch.object(patch, "force_reset", _real_classes_in_this_thread))
        stack.enter_context(carried_into_workers())
        yield


def _needs_its_own_classes(target: Any) -> bool:
    return target is http.client or target.__name__ == "httplib2"


@contextmanager
def _stubbed_from_outside(module: ModuleType, stubs: dict[str, type]) -> Iterator[None]:
    """Give stubs to those who ask the module for its classes, and leave its globals as they are.

    The real classes look themselves up in those globals. So vcrpy undoes all its patches whenever
    it connects, and other threads' requests then go unrecorded. This way nothing has to be undone.
    """

    class Stubbed(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in stubs and not getattr(_connecting, "now", False):
                return stubs[name]
            return super().__getattribute__(name)

    before, module.__class__ = type(module), Stubbed
    try:
        yield
    finally:
        module.__class__ = before


@contextmanager
def _real_classes_in_this_thread() -> Iterator[None]:
    before, _connecting.now = getattr(_connecting, "now", False), True
    try:
        yield
    finally:
        _connecting.now = before


def _connect_later(connection: Any, *args: Any, **kwargs: Any) -> None:
    """Put off connecting. vcrpy's connect() would count the previous request a second time."""
    vars(connection)["_deferred_connect"] = args, kwargs


@contextmanager
def _client_call(*, is_async: bool) -> Iterator[None]:
    with ExitStack() as closing:
        closing.callback(_call.reset, _call.set((closing, is_async)))
        yield


def _blocking(send: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                with _client_call(is_async=False):
                    return send(*args, **kwargs)
            except AskAgain as again:
                done: Future[None] = again.after
            done.result()

    return wrapper


def _awaited(send: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                with _client_call(is_async=True):
                    return await send(*args, **kwargs)
            except AskAgain as again:
                done: Future[None] = again.after
            await asyncio.shield(asyncio.wrap_future(done))

    return wrapper


def _following_redirects(send: Callable[..., Any]) -> Callable[..., Any]:
    """Make each step of aiohttp's redirects a request of its own, as it is with other clients.

    vcrpy records the later steps without their bodies, and replays them all as GETs.
    """

    async def wrapper(session: Any, method: str, url: Any, **options: Any) -> Any:
        import aiohttp
        from yarl import URL

        if isinstance(options.get("data"), AsyncIterable) and not hasattr(options["data"], "read"):
            options["data"] = b"".join([part async for part in options["data"]])  # to send again
        follows = options.pop("allow_redirects", True)
        history: list[Any] = []
        while True:
            response = await send(session, method, url, allow_redirects=False, **options)
            if not (follows and response.status in _REDIRECTS and "location" in response.headers):
                vars(response)["_history"] = tuple(history)  # `history` has no setter
                vars(response).get("_cache", {}).pop("history", None)
                return response
            history.append(response)
            if 0 < options.get("max_redirects", 10) <= len(history):
                raise aiohttp.TooManyRedirects(history[0].request_info, tuple(history))
            dropped = ["params"]
            if (response.status == 303 and method.upper() != "HEAD") or (
                response.status < 303 and method.upper() == "POST"
            ):
                method, dropped = "GET", [*dropped, "data", "json"]
            url = response.url.join(URL(response.headers["location"]))
            if response.url.absolute and url.origin() != response.url.origin():
                dropped += ["auth", "cookies"]
                options["middlewares"] = (_without_credentials,)
            options = {name: value for name, value in options.items() if name not in dropped}

    return wrapper


async def _without_credentials(request: Any, send: Callable[[Any], Any]) -> Any:
    for name in _CREDENTIAL_HEADERS:
        request.headers.popall(name, None)
    return await send(request)
