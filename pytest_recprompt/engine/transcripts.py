"""A problem's requests and replies, as one conversation for people to read."""

from collections.abc import Iterable, Sequence

from pytest_recprompt.prompts.chat import Message
from pytest_recprompt.text import count, without_middle

Exchange = tuple[Sequence[Message], str]
Turns = list[tuple[str, str]]

_MOST_TURNS = 24


def transcript(exchanges: Iterable[Exchange]) -> Turns:
    """Each request repeats the chat so far, so only what is new in it is kept."""
    turns: Turns = []
    before: Turns = []
    for messages, reply in exchanges:
        sent = [(message["role"], message["content"]) for message in messages]
        pairs = enumerate(zip(sent, before, strict=False))
        same = next((n for n, (a, b) in pairs if a != b), min(len(sent), len(before)))
        if same == len(sent):
            turns.append(("note", "Asked again."))
        elif same < len(before):
            turns.append(("note", f"A new chat, which keeps the first {count(same, 'message')}."))
        turns += [*sent[same:], ("assistant", reply)]
        before = [*sent, ("assistant", reply)]
    return turns


def abridged(turns: Turns, longest: int) -> Turns:
    turns = [(role, without_middle(text, longest)) for role, text in turns]
    if (more := len(turns) - _MOST_TURNS) > 1:
        half = _MOST_TURNS // 2
        turns = [*turns[:half], ("note", f"{more:,} messages are left out."), *turns[-half:]]
    return turns
