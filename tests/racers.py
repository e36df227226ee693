"""Simulated options of known accuracy, for the tests of races. No real model is involved."""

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
    # A user who is hard for one prompt is hard for all, so close prompts seldom differ.
    is_right = 37 * int(user) % 100 < int(skill)
    return reply_to([{"content": text + ("Be right." if is_right else "Be wrong.")}])


# With a margin of 0.05, the first two stop early and the last two run on all of 200 users.
p10, p50, p80, p81 = PROMPTS = [skilled(percent) for percent in (10, 50, 80, 81)]
