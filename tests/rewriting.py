"""A simulated ranker that does what its prompt file says, and a simulated writer for that file."""

import random
import re

from project import problem

from pytest_recprompt import Reply, prompt

FILE = """\
# Ours, and in production.
system: |
  You rank items.
  {% block advice %}Skill 30.{% endblock %}
user: |  # one item a line
  {{ history[0].title }}
  {% for item in candidates %}{{ loop.index }}: {{ item.title }}
  {% endfor %}
"""


def rank(messages):
    """Put the positive first for the share of the users that the prompt names, and else last."""
    text = "\n".join(message["content"] for message in messages)
    user, skill = re.search(r"Seen (\d+)", text)[1], re.search(r"Skill (\d+)", text)
    liked = int(re.search(r"(\d+): Liked", text)[1])
    order = [number for number in range(1, 11) if number != liked]
    is_right = random.Random(user).random() * 100 < int(skill[1] if skill else 0)
    order.insert(0 if is_right else 9, liked)
    return Reply(str(order), 1000, 10)


def writing(*replies):
    """Return a writer that gives these replies in turn, by the number of the request."""

    def write(messages):
        number = int(re.search(r"rewrite number (\d+)", messages[0]["content"])[1])
        reply = replies[(number - 1) % len(replies)]
        return reply if isinstance(reply, Reply) else Reply(reply, 2000, 50)

    return write


def skills(*percents):
    return writing(*(f"Here it is:\n```text\nSkill {percent}.\n```" for percent in percents))


def searchable(lab, users=60, text=FILE, options=None, **arguments):
    """Return a study of the prompt file, and that prompt."""
    (path := lab.path / "prod.yaml").write_text(text)
    prod = prompt.from_file(path, **options or {})
    problems = [problem(number) for number in range(users)]
    arguments = {"models": [lab.model(call=rank)], "problems": problems, **arguments}
    return lab.study(prod, baseline=prod, **arguments), prod
