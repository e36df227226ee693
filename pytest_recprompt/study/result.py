"""`StudyResult`: what `study.run()` and `study.race()` return."""

import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from pytest_recprompt.analysis.run import GateRun, Race
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.errors import RecpromptWarning
from pytest_recprompt.scores.results import CellId, CellResult
from pytest_recprompt.scores.trec import write_trec
from pytest_recprompt.study.declarations import DeclaredGate, Gate, declared_gate
from pytest_recprompt.study.design import Design
from pytest_recprompt.study.evaluator import Evaluator
from pytest_recprompt.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from pytest_recprompt.analysis.gates.verdicts import GateVerdict
    from pytest_recprompt.analysis.report import Report


class StudyResult:
    """The rows of a study's run. Statistics, pandas and the report load only when asked for.

    result = study.run()
    print(result)
    result.report("reports/mine")
    """

    def __init__(
        self,
        design: Design,
        evaluator: Evaluator,
        passes: Mapping[CellId, CellPass],
        race: Race | None = None,
    ) -> None:
        run = replace(design.new_run(), race=race)
        for cell in run.cells:
            cell.status = "passed" if cell.id in passes else "unselected"
            if race and race.cut_short(cell.id.option):
                cell.status = "raced"
        outputs = {cell: evaluator.output(done) for cell, done in passes.items()}
        self._design, self._root, self._run = design, evaluator.root, run
        self._conclusion = conclusion = evaluator.conclude(run, outputs)
        self._results = {cell: output.rows for cell, output in conclusion.outputs.items()}
        self._cases = {
            cell.dataset: [task.case for task in done.tasks if task.repeat == 1]
            for cell, done in passes.items()
            if not race or cell.option in race.still_in
        }
        self.cells: list[CellResult] = [output.result() for output in conclusion.outputs.values()]
        """A result for each cell that ran, with the names of its prompt, model and dataset."""

    def judge(self, gate: Gate) -> "GateVerdict":
        """Judge a gate as pytest would. The result has a `verdict` and a `message`.

        result.judge(study.expect(new).beats(old)).verdict  # "pass", "fail" or "inconclusive"
        """
        from pytest_recprompt.analysis.gates.verdicts import judge_gate

        declared = declared_gate(gate)
        if not declared or declared.design.name != self._design.name:
            raise self._design.error(
                "judge() takes one of its gates, like study.expect(a).beats(b)"
            )
        declared.is_judged = True
        self._conclusion.set_gates(gates := [_gate_run(declared, "", "gate")])
        advice = "was left out by only=: run the study with this cell too"
        return judge_gate(gates[0], self._run, self._results, why_unselected=advice)

    def to_pandas(self) -> "pd.DataFrame":
        """Return the rows of results.jsonl, with a column for each metric and for each segment."""
        from pytest_recprompt.analysis.frames import to_frame

        return to_frame(self._conclusion.rows)

    def to_trec(self, folder: str | os.PathLike[str]) -> None:
        """Write `<dataset>.qrels` and `<dataset>/<model>/<prompt>.run`, for trec_eval or ranx."""
        write_trec(Path(folder), self._cases, self._results)

    def mixed_model(self, formula: str) -> Any:
        """Return statsmodels' fit of a formula over the columns of `to_pandas`.

        Each user has an intercept, and the baseline is the reference prompt:

            print(result.mixed_model("ndcg ~ prompt * user_type").summary())
        """
        from pytest_recprompt.analysis.frames import fit_mixed_model

        return fit_mixed_model(self._conclusion.rows, formula, self._run)

    def report(self, folder: str | os.PathLike[str]) -> None:
        """Write the files of a pytest run into this folder, with the study's `test_` gates.

        Marks such as xfail are pytest's, and do not apply here. A race's report has no gates.
        """
        self._write(Path(folder))

    def _repr_html_(self) -> str:
        from pytest_recprompt.render.notebook import html_table

        return html_table(self._report())

    def __str__(self) -> str:
        from pytest_recprompt.render.terminal import terminal_lines

        return "\n".join(terminal_lines(self._report(), 100, more_with="result.report(folder)"))

    def __repr__(self) -> str:
        return f"StudyResult({self._design.name!r}, cells={len(self.cells)})"

    def _warned(self) -> Self:
        """Give the run's notes as warnings, from the line that called the study's method."""
        for note in self._conclusion.notes:
            warnings.warn(printable(note.text), RecpromptWarning, stacklevel=3)
        return self

    def _write(self, folder: Path) -> "Report":
        self._conclusion.write(folder, report := self._report())
        return report

    def _report(self) -> "Report":
        gates = [] if self._run.race else self._named_gates()
        self._conclusion.set_gates(sorted(gates, key=lambda gate: (gate.location, gate.id)))
        return self._conclusion.report()

    def _named_gates(self) -> Iterator[GateRun]:
        """Yield the gates that pytest would collect, if all their cells have run."""
        namespaces = (declaration.namespace for declaration in self._design.declarations)
        for module in {id(namespace): namespace for namespace in namespaces}.values():
            file = Path(os.path.relpath(module.get("__file__") or ".", self._root))
            for name, value in list(module.items()):
                gate = declared_gate(value) if name.startswith("test") else None
                is_ours = gate and gate.design is self._design
                if gate and is_ours and self._results.keys() >= set(gate.claim.cells()):
                    yield _gate_run(gate, file.as_posix(), name)


def _gate_run(gate: DeclaredGate, file: str, name: str) -> GateRun:
    id = f"{file}::{name}" if file else name
    return GateRun(id=id, claim=gate.claim, location=(file, gate.line - 1, name))
