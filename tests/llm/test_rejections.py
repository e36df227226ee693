"""Reading an overflow or a refusal from an error's text. The texts are written for this test."""

import pytest

from pytest_recprompt.llm.faults import rejection
from pytest_recprompt.llm.model import CONTEXT_OVERFLOW, REFUSAL


@pytest.mark.parametrize(
    "text",
    [
        "The request exceeds maximum input length",
        "Your input exceeds the context window of this model",
        "Input Tokens Exceeded",
        "This endpoint's maximum context length is 8192 tokens",
        '{"code": "context_length_exceeded"}',
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit",
        "the request exceeds the available context size",
        "The input token count (9) exceeds the maximum number of tokens allowed (8)",
        "The decoder prompt (length 9) is longer than the maximum model length of 8",
        "Prompt contains 9 tokens, too large for model with 8 maximum context length",
        "This model's maximum prompt length is 8 but the request contains 9 tokens",
        "Please reduce the length of the messages or completion",
        "Range of input length should be [1, 8]",
        "Prompt exceeds max length",
    ],
)
def test_an_overflow(text):
    assert rejection(text) == CONTEXT_OVERFLOW


@pytest.mark.parametrize(
    "text",
    [
        "The prompt triggered Microsoft's content management policy",
        '{"code": "content_filter"}',
        "Output blocked by content filtering policy",
        "Your prompt was flagged as potentially violating our usage policy",
        "Your request was rejected as a result of our safety system",
        'This model requires moderation. Your input was flagged for "violence"',
        "Content Exists Risk",
        '{"code": "data_inspection_failed"}',
    ],
)
def test_a_refusal(text):
    assert rejection(text) == REFUSAL


@pytest.mark.parametrize(
    "text",
    [
        "Too many input tokens, please wait before trying again",
        "Input tokens exceed your limit of 30,000 tokens per minute",
        "Input tokens exceed your quota",
        "Request too large on tokens per min (TPM). Please reduce the length of the messages",
        "The model produced invalid content",
        '{"code": "content_filter_error"}',
        "max_tokens is too large: 99999",
        "context deadline exceeded",
        "Incorrect API key",
    ],
)
def test_neither(text):
    assert rejection(text) is None
