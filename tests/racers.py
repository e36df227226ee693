"""Simulated options of known accuracy, for the tests of races. No real model is involved."""

import random
import re

from simulated import reply_to

from pytest_recprompt import prompt


def skilled(percent):
    """A prompt on which `answer` is right for about this share of the users, and else wrong."""

    def instruct(chat):
        chat.closing += f" Skill {percent}."

    return prompt(instruct).named(f"p{percent}")


def answer(messages):
    text = "\n".join(message["content"] for message in messages)
    user, skill = re.search(r"Seen (\d+)", text)[1], re.search(r"Skill (\d+)", text)[1]
    is_right = 100 * random.Random(f"{user} {skill}").random() < int(skill)
    return reply_to([{"content": text + ("Be right." if is_right else "Be wrong.")}])
