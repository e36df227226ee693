"""`StudyResult`: what `study.run()` and `study.race()` return."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pytest_recprompt.analysis.run import GateRun, Race, Run
from pytest_recprompt.data.problem import Case
from pytest_recprompt.scores.results import CellResult
from pytest_recprompt.scores.trec import write_trec
from pytest_recprompt.study.conclusion import Outputs, accepted_path, add_outputs, load_accepted
from pytest_recprompt.study.declarations import DeclaredGate, Gate, declared_gate
from pytest_recprompt.study.design import Design

if TYPE_CHECKING:
    import pandas as pd

    from pytest_recprompt.analysis.gates.verdicts import GateVerdict
    from pytest_recprompt.analysis.report import Report


class StudyResult:
    """The rows of a study's run. Statistics, pandas and the report load only when asked for."""

    def __init__(
        self,
        design: Design,
        cassettes: Path,
        outputs: Outputs,
        cases: Mapping[str, Sequence[Case]],
        race: Race | None = None,
    ) -> None:
        self._design, self._cassettes, self._cases = design, cassettes, cases
        self._run, self._outputs = replace(design.new_run(), race=race), outputs
        self._rows = add_outputs(self._run, outputs)
        self._results = {cell: outputs[cell].rows for cell in design.cells if cell in outputs}
        for cell in self._run.cells:
            cell.status = "passed" if cell.id in outputs else "unselected"
            if race and race.cut_short((cell.prompt, cell.model)):
                cell.status = "raced"
        self.cells: list[CellResult] = [outputs[cell].result() for cell in self._results]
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
        run = self._with_gates([_gate_run(declared, "", "gate")])
        advice = "was left out by only=: run the study with this cell too"
        return judge_gate(run.gates[0], run, self._results, why_unselected=advice)

    def to_pandas(self) -> "pd.DataFrame":
        """The rows of results.jsonl, with a column for each metric and for each segment."""
        from pytest_recprompt.analysis.frames import to_frame

        return to_frame(self._rows)

    def to_trec(self, folder: str | os.PathLike[str]) -> None:
        """Write `<dataset>.qrels` and `<dataset>/<model>/<prompt>.run`, for trec_eval or ranx."""
        write_trec(Path(folder), self._cases, self._results)

    def mixed_model(self, formula: str) -> Any:
        """statsmodels' fit of a formula over the columns of `to_pandas`.

        Each user has an intercept, and the baseline is the reference prompt:

            print(result.mixed_model("ndcg ~ prompt * user_type").summary())
        """
        from pytest_recprompt.analysis.frames import fit_mixed_model

        return fit_mixed_model(self._rows, formula, self._run.baseline)

    def report(self, folder: str | os.PathLike[str]) -> None:
        """Write the files of a pytest run into this folder, with the study's `test_` gates.

        A race's report has no gates.
        """
        self._write(Path(folder))

    def _repr_html_(self) -> str:
        from pytest_recprompt.render.notebook import html_table

        return html_table(self._report()[1])

    def __str__(self) -> str:
        from pytest_recprompt.render.terminal import terminal_lines

        return "\n".join(terminal_lines(self._report()[1], 100, more_with="result.report(folder)"))

    def __repr__(self) -> str:
        return f"StudyResult({self._design.name!r}, cells={len(self.cells)})"

    def _write(self, folder: Path) -> "Report":
        from pytest_recprompt.study.storage import write_folder

        run, report = self._report()
        write_folder(folder, run, self._rows, report)
        return report

    def _report(self) -> tuple[Run, "Report"]:
        from pytest_recprompt.analysis.report import make_report

        gates = [] if self._run.race else self._named_gates()
        run = self._with_gates(sorted(gates, key=lambda one: (one.location, one.id)))
        return run, make_report(run, self._rows)

    def _with_gates(self, gates: list[GateRun]) -> Run:
        run = replace(self._run, gates=gates)
        load_accepted(accepted_path(self._cassettes, self._design.name), run, self._outputs)
        return run

    def _named_gates(self) -> Iterator[GateRun]:
        """The gates that pytest would collect from their modules, if all their cells have run."""
        modules = {id(one.namespace): one.namespace for one in self._design.declarations}
        for module in modules.values():
            file = Path(os.path.relpath(module.get("__file__") or ".", self._cassettes.parent))
            for name, value in list(module.items()):
                gate = declared_gate(value) if name.startswith("test") else None
                ours = gate and gate.design is self._design
                if gate and ours and self._results.keys() >= set(gate.claim.cells()):
                    yield _gate_run(gate, file.as_posix(), name)


def _gate_run(gate: DeclaredGate, file: str, name: str) -> GateRun:
    id = f"{file}::{name}" if file else name
    return GateRun(id=id, claim=gate.claim, location=(file, gate.line - 1, name))
