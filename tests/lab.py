"""Studies with simulated models in a temporary folder, run from Python and with no pytest."""

import json
import re

import pytest
from project import problem
from simulated import reply_to, right

from pytest_recprompt import Dataset, Model, RecpromptError, Study
from pytest_recprompt.prompts import baseline


def dataset(problems=20, name="d"):
    return Dataset(name, map(problem, range(problems)) if isinstance(problems, int) else problems)


class Lab:
    def __init__(self, path):
        self.path, self.requests = path, []

    def model(self, name="sim", call=reply_to, **options):
        """A simulated model whose calls are counted."""

        def counted(messages):
            reply = call(messages)
            self.requests.append(messages)
            return reply

        return Model(name, **{"call": counted, "price": (1, 2), **options})

    def study(self, *prompts, problems=20, name="s", **arguments):
        defaults = {"models": [self.model()], "datasets": [dataset(problems)]}
        return Study(name, prompts=prompts or [baseline, right], **defaults | arguments)

    def run(self, study, **options):
        return study.run(root=self.path, **options)

    def record(self, study, **options):
        return self.run(study, **{"record": "new_episodes", **options})

    def plan(self, study, **options):
        return study.plan(root=self.path, **options)

    def error(self, study, **options):
        """The message of a run that must fail."""
        with pytest.raises(RecpromptError) as caught:
            self.run(study, **options)
        return str(caught.value)

    def report(self, result):
        """Write the result's files to reports/s, and return its report.json."""
        result.report(self.path / "reports/s")
        return json.loads((self.path / "reports/s/report.json").read_bytes())

    def calls(self):
        """How many calls the simulated models answered since this was last asked."""
        calls, self.requests = len(self.requests), []
        return calls

    def cassette(self, prompt="baseline", model="sim", study="s"):
        return self.path / "cassettes" / study / "d" / model / f"{prompt}.jsonl"


def spent(capsys):
    """The USD that a run has said it spent, since this was last asked."""
    said = re.search(r"Spent in this run: (\S+) USD", capsys.readouterr().err)
    return float(said[1]) if said else 0.0


def rows(result, prompt=None):
    return [row for cell in result.cells if prompt in (None, cell.prompt) for row in cell.rows]
