"""Looking things up in a report, for the outputs that lay it out as prompts by models."""

from pytest_recprompt.analysis.breakdown import ScoreRow
from pytest_recprompt.analysis.report import Report
from pytest_recprompt.scores.metrics import Metric

BETTER, WORSE = "*", "\N{WHITE DOWN-POINTING TRIANGLE}"
MARKS = {1: BETTER, 0: "", -1: WORSE}
"""The mark of a significant difference, by its sign."""
RANKERS = "rankers"
"""What stands in the place of a model's name for the rankers, which have none."""


class Grid:
    """A report, with its rows indexed and its names in the order in which they are shown."""

    def __init__(self, report: Report) -> None:
        self.report = report
        cells = report.cells
        self.prompts = sorted(
            dict.fromkeys(cell.prompt for cell in cells), key=lambda name: name != report.baseline
        )
        self.rankers = {cell.prompt for cell in cells if cell.model is None}
        self.heading = " or ".join(sorted({"prompt" if cell.model else "ranker" for cell in cells}))
        """The heading of a column that lists `prompts`, among which are the rankers."""
        self.models = sorted(dict.fromkeys(cell.model for cell in cells), key=lambda name: not name)
        """None, for rankers, comes last."""
        self.hosts: list[str | None] = [model for model in self.models if model] or [None]
        """The models, for tables in which a ranker stands beside each model's prompts."""
        self.datasets = list(dict.fromkeys(cell.dataset for cell in cells))
        types = {row.user_type for row in report.scores if row.user_type is not None}
        self.user_types = sorted(types, key=lambda name: (name != "light", name))
        self.paired_tests = {(row.prompt, row.slice, row.metric): row for row in report.paired}
        self.paired = {
            row.prompt: row
            for row in report.paired
            if (row.slice, row.metric) == ("all", report.lead)
        }
        """Each prompt's test on all users, in the first metric."""
        self.scores = {(r.prompt, r.model, r.dataset, r.user_type): r for r in report.scores}
        self.options = [
            row for row in report.scores if (row.dataset, row.user_type) == (None, None)
        ]
        """Each option's row on all its users."""
        self._tests = {
            (row.prompt, row.model, row.slice, row.metric): row for row in report.wilcoxon
        }

    @property
    def slices(self) -> list[str]:
        """The datasets, the user types and "all", less any other that holds everyone."""
        parts = [names for names in (self.datasets, self.user_types) if len(names) > 1]
        return [*(name for names in parts for name in names), "all"]

    def row(self, prompt: str, model: str | None, slice: str = "all") -> ScoreRow | None:
        """Return an option's scores on a dataset, on a user type or on all, if it has any."""
        dataset = slice if slice in self.datasets else None
        user_type = None if slice in ("all", dataset) else slice
        return self.scores.get((prompt, model, dataset, user_type))

    def coverage(self, row: ScoreRow) -> frozenset[tuple[str, int]]:
        """Return how many users of each dataset a row's means are over."""
        names = [row.dataset] if row.dataset else self.datasets
        parts = (self.scores.get((row.prompt, row.model, name, row.user_type)) for name in names)
        return frozenset((part.dataset or "", part.users) for part in parts if part)

    def mark(self, prompt: str, model: str | None, metric: Metric, slice: str = "all") -> str:
        """Return the paper's mark, by the one-sided Wilcoxon test against the baseline.

        With no model, a ranker has the mark that it gets against the baseline on every model.
        """
        hosts = [None, *([model] if model else self.hosts)]
        tests = (self._tests.get((prompt, host, slice, metric)) for host in hosts)
        signs = {test.sign for test in tests if test}
        return MARKS[signs.pop() if len(signs) == 1 else 0]
