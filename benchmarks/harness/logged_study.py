"""Print the CPU seconds that five metrics of a logged study take: here, and in pytrec_eval."""

import sys
import time
from collections import defaultdict

import pandas as pd
import pytrec_eval

from pytest_recprompt.data.dataset import read_cases
from pytest_recprompt.engine.rows import _built_in_scores, _grades
from pytest_recprompt.scores.metrics import _score

MEASURES = {
    "ndcg@10": "ndcg_cut_10",
    "recall@20": "recall_20",
    "precision@5": "P_5",
    "mrr": "recip_rank",
    "map": "map",
}

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    from test_bench import study

    result = study.run(root=sys.argv[1])
    job = next(iter(study._design.jobs.values()))
    cases = {case.problem.id: case for case in read_cases(job.dataset)}
    for case in cases.values():
        assert case.numbers  # the run has these before it scores

    # A run scores each ranking as it goes, so that work is done again here to be timed.
    _built_in_scores.cache_clear()
    _score.cache_clear()
    started = time.process_time()
    for cell in result.cells:
        for row in cell.rows:
            _built_in_scores(job.settings, _grades(cases[row.id], row.ranking)[0])
    ours = result.to_pandas()
    our_seconds = time.process_time() - started

    qrels = {name: dict(case.relevant) for name, case in cases.items()}
    runs = defaultdict(dict)
    for cell in result.cells:
        for row in cell.rows:
            items = cases[row.id].problem.candidates
            runs[cell.prompt][row.id] = {items[n - 1]["id"]: -p for p, n in enumerate(row.ranking)}
    started = time.process_time()
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(MEASURES.values()))
    frames = {
        name: pd.DataFrame.from_dict(evaluator.evaluate(run), "index") for name, run in runs.items()
    }
    theirs = pd.concat(frames)
    their_seconds = time.process_time() - started

    means = [(ours[name].mean(), theirs[measure].mean()) for name, measure in MEASURES.items()]
    print(our_seconds, their_seconds, max(abs(here - there) for here, there in means))
