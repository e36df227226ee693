"""Time and memory of `recprompt prepare yelp`, on generated files in Yelp's layout.

The largest is the size of the real download, so this needs 6 GB of disk. For comparison, pandas
only loads the 1.5 GB file, which takes about 6 GB of memory.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

REVIEWS, USERS, BUSINESSES = 7_000_000, 2_000_000, 150_000
WORDS = "the food was good and we waited a long time for our table but staff were friendly "
PANDAS = """
import json, sys, pandas
for path in sys.argv[1:]:
    with open(path) as file:
        table = pandas.DataFrame([json.loads(line) for line in file])
"""


def make_ids(random, number):
    return [base64.urlsafe_b64encode(random.bytes(16))[:22].decode() for _ in range(number)]


def write_download(folder, share):
    random = np.random.default_rng(0)
    users = make_ids(random, int(USERS * share))
    businesses = make_ids(random, int(BUSINESSES * share))
    with (folder / "yelp_academic_dataset_business.json").open("w") as file:
        for number, business in enumerate(businesses):
            row = {
                "business_id": business,
                "name": f"Joe's Bar & Grill {number % 100_000}",
                "state": f"S{number % 14}",
                "stars": 4.0,
                "attributes": {f"Feature{n}": "u'free'" for n in range(25)},
                "categories": "Restaurants, Bars",
            }
            print(json.dumps(row), file=file)
    text = WORDS * 15
    with (folder / "yelp_academic_dataset_review.json").open("w") as file:
        for _ in range(int(REVIEWS * share) // 10_000):
            # Most users write a review or two, and a few write hundreds.
            who = (random.random(10_000) ** 3 * len(users)).astype(int)
            what = (random.random(10_000) ** 2 * len(businesses)).astype(int)
            when = random.integers(1.1e9, 1.64e9, 10_000).astype("datetime64[s]").astype(str)
            lengths = random.integers(20, 1000, 10_000)
            file.writelines(
                f'{{"review_id":"{users[u - n]}","user_id":"{users[u]}",'
                f'"business_id":"{businesses[b]}","stars":{n % 5 + 1}.0,"useful":0,"funny":0,'
                f'"cool":0,"text":"Well,\\n\\n{text[:n]}","date":"{t.replace("T", " ")}"}}\n'
                for u, b, t, n in zip(
                    *(c.tolist() for c in (who, what, when, lengths)), strict=True
                )
            )
    return sorted(folder.glob("*.json"))


def measure(*command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return f"{time.perf_counter() - start:6.1f} s {usage.ru_maxrss / 1e6:5.2f} GB of memory"


def main():
    recprompt = Path(sys.executable).with_name("recprompt")
    for share in (0.1, 0.3, 1.0):
        with tempfile.TemporaryDirectory() as folder:
            files = write_download(Path(folder), share)
            os.sync()
            size = f"{REVIEWS * share:9,.0f} reviews, {files[1].stat().st_size / 1e9:.1f} GB:"
            command = [recprompt, "prepare", "yelp", folder, "-o", Path(folder, "out.jsonl")]
            print(size, "recprompt prepare", measure(*command), flush=True)
            if share == 0.3:
                print(size, "json and pandas  ", measure(sys.executable, "-c", PANDAS, *files))


if __name__ == "__main__":
    main()
