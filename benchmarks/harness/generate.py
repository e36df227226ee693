"""Write the cassettes of the study in a folder, with simulated replies.

They cost nothing, so this leaves out what recording does to guard money, which takes most of its
time: the estimate, the locks and a write to disk for each call.
"""

import sys
from pathlib import Path

from harness.simulated import reply
from pytest_recprompt.cassettes.calls import Call, write_calls
from pytest_recprompt.cassettes.cassette import Cassette
from pytest_recprompt.engine.datasets import Datasets
from pytest_recprompt.engine.loop import CellPass
from pytest_recprompt.engine.sources import Request, Source, Store


class SimulatedSource(Source):
    def supply(self, request: Request, store: Store) -> None:
        text, read, written = reply(request.messages, request.model.name)
        usage = {"input_tokens": read, "output_tokens": written, "price": request.model.price}
        store(Call(key=request.key, reply=text, finish_reason="stop", latency=0.0, **usage))


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    from test_bench import study

    datasets = Datasets()
    for job in study._design.jobs.values():
        if not (path := job.cassette(Path(sys.argv[1], "cassettes"))).exists():
            done = CellPass(job, datasets.problems(job).tasks, SimulatedSource(Cassette()))
            write_calls(path, done.header(), done.source.cassette.calls)
