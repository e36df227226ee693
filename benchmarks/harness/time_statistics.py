"""Print the CPU seconds that the statistics of a report folder take, and how many tests they are.

No command computes them alone, so this imports internals.
"""

import sys
import time
from pathlib import Path

from pytest_recprompt.analysis.report import make_report
from pytest_recprompt.study.storage import RESULTS, RUN, read_results, read_run

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    run, rows = read_run(folder / RUN), read_results(folder / RESULTS)
    started = time.process_time()
    report = make_report(run, rows)
    print(time.process_time() - started, len(report.wilcoxon), len(report.paired), len(report.lmem))
