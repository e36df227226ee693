"""Simulated replies with logprobs and tool calls, in the shapes that real hosts send."""

import json

from loopback import completion, failure

NO_ROOM = "Could not finish the message because max_tokens or model output limit was reached."


def is_liked(request):
    return "Liked" in request["messages"][-1]["content"]


def answer(token, logprob, alternatives):
    """Return a reply of one token in OpenAI's format."""
    top = [{"token": other, "logprob": value} for other, value in alternatives.items()]
    return with_logprobs(
        token, {"content": [{"token": token, "logprob": logprob, "top_logprobs": top}]}
    )


def with_logprobs(token, logprobs):
    reply = completion(token, finish_reason="length")
    reply[1]["choices"][0]["logprobs"] = logprobs
    return reply


def yes_or_no(request):
    """Return the token that a model says, and the one that it does not."""
    return ("Yes", "No") if is_liked(request) else ("No", "Yes")


def usual(request):
    said, other = yes_or_no(request)
    return answer(said, -0.2, {said: -0.2, other: -2.0})


HOSTS = {
    "no sampled token": lambda said, other: answer(said, -0.2, {other: -2.0}),
    "null alternative": lambda said, other: answer(said, -0.2, {said: -0.2, other: -2, "A": None}),
    "null option": lambda said, other: answer(said, -0.2, {said: -0.2, other: None}),
    "null sampled token": lambda said, other: answer(said, None, {other: -2.0}),
    "certain": lambda said, other: answer(said, 0.0, {}),
    "lists": lambda said, other: with_logprobs(
        said, {"tokens": [said], "token_logprobs": [-0.2], "top_logprobs": [{other: -2.0}]}
    ),
}


def limit_of(request):
    return request.get("max_completion_tokens") or request["max_tokens"]


def strict(too_few=NO_ROOM):
    """Return a host with the limits of OpenAI's current models."""

    def respond(request):
        if request["top_logprobs"] > 5:
            return failure(400, "Invalid value for 'top_logprobs': must be at most 5.")
        return failure(400, too_few) if limit_of(request) < 4 else usual(request)

    return respond


RANKING = {"ranking": ["c3", "c1"]}
FUNCTION = {"name": "rank", "arguments": json.dumps(RANKING)}
TOOL = {"type": "function", "function": {"name": "rank", "parameters": {"type": "object"}}}
