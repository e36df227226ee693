"""What the peers' Python evals share."""

import json
import math
from pathlib import Path

CASES = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]


def ndcg(reply, positive):
    place = json.loads(reply).index(int(positive))
    return 1 / math.log2(place + 2) if place < 3 else 0.0
