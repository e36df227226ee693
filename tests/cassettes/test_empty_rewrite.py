import pytest

from pytest_recprompt.cassettes.calls import Call, Header
from pytest_recprompt.cassettes.rewrites import RewriteJournal, adding_to, rewriting
from pytest_recprompt.errors import RecpromptWarning


def test_a_rewrite_that_makes_no_call_keeps_the_recording_and_says_so(tmp_path):
    path = tmp_path / "study" / "dataset" / "+rankers" / "cached.jsonl"
    tokens = {"input_tokens": 9, "output_tokens": 3}
    call = Call(key="a" * 32, reply="[1]", finish_reason="stop", latency=0.1, price=None, **tokens)
    with adding_to(path) as cassette:
        cassette.add(call)
        cassette.header = Header(model={"name": "cached"}, user="u1")
    before = path.read_bytes()

    with (
        pytest.warns(RecpromptWarning, match="made no call, so .* keeps its 1 call"),
        rewriting(path, RewriteJournal(tmp_path), keep_rest=False) as cassette,
    ):
        cassette.header = Header()

    assert path.read_bytes() == before
