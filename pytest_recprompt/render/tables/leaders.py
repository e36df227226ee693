"""The highest-scoring prompts and models, with every metric: the table of short outputs."""

from collections.abc import Iterator

from pytest_recprompt.render import sentences
from pytest_recprompt.render.grid import Grid
from pytest_recprompt.render.tables.table import MISSING, Entry, Table
from pytest_recprompt.text import count, usd, without_middle


def leaders_table(grid: Grid, most: int) -> Iterator[Table]:
    report, rows = grid.report, []
    if not (answer := report.answer):
        return
    for one in answer.options[:most]:
        scores = [
            Entry(f"{score:.3f}", mark=grid.mark(one.prompt, one.model, metric))
            for metric, score in one.scores.items()
        ]
        model = Entry(without_middle(one.model, 80)) if one.model else MISSING
        rows.append(
            [Entry(without_middle(one.prompt, 80)), model, *scores, Entry(usd(one.cost_per_1000))]
        )
    header = ["prompt", "model", *map(report.label, report.metrics), sentences.cost_unit(report)]
    shown = f"The top {most} of {len(answer.options):,}, on" if answer.options[most:] else "On"
    legend = [f"{shown} {count(answer.users, 'user')}.", *sentences.means_over_users(report)]
    legend += (
        [sentences.marks_legend(report), *sentences.ranker_marks(report)] if report.wilcoxon else []
    )
    legend += [*sentences.chance_scores(report), *sentences.shared_costs(report, "The cost")]
    caption = " ".join(without_middle(sentence, 500) for sentence in legend[:7])
    yield Table("leaders", "", caption, header, rows, labels=2)
