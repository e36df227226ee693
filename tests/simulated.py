"""Simulated models and the prompts that steer them, for generated eval files to import.

No real model is involved: the positive's title is "Liked", and the model finds it when told to.
"""

import os
import re
from pathlib import Path

from pytest_recprompt import Model, Reply, prompt

CALLS = Path("calls.log")


def answer(messages):
    with CALLS.open("a") as log:
        log.write(f"{os.getpid()}\n")
    return reply_to(messages)


def reply_to(messages):
    text = "\n".join(message["content"] for message in messages)
    liked = re.search(r"(\d+): \{'title': 'Liked'", text)
    order = list(range(1, 11))
    if "Be right." in text or "Be wrong." in text:
        order.remove(int(liked[1]))
        order.insert(0 if "Be right." in text else 9, int(liked[1]))
    return Reply(str(order), 1000, 10)


def model(name="sim", **options):
    return Model(name, **{"call": answer, "price": (1, 2), **options})


@prompt
def right(chat):
    chat.closing += " Be right."


@prompt
def wrong(chat):
    chat.closing += " Be wrong."


@prompt
def same(chat):
    chat.closing += " Be yourself."
