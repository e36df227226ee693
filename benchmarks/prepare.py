"""Time and memory of `recprompt prepare`, on generated files.

    python benchmarks/prepare.py yelp [ROWS]          # by default the real download's 7 million
    python benchmarks/prepare.py impressions [ROWS]   # by default 10 million
    python benchmarks/prepare.py lists [ROWS]         # by default 10 million items shown

The first times three sizes in Yelp's layout, and pandas only loading the second, which takes about
6 GB of memory. The second times an impression log beside as many Yelp reviews, and fails if it
takes over twice the time or memory. The third times that log with a request to a row, and fails
if it takes more than the long form or gives other problems. With no argument all run, on up to
8 GB of disk.
"""

import argparse
import base64
import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

REVIEWS, USERS, BUSINESSES = 7_000_000, 2_000_000, 150_000
IMPRESSIONS, SHOWN = 10_000_000, 20
OPTIONS = ["--grades", "click=1,purchase=3", "--segment", "country", "--context", "query"]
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
        for _ in range(round(REVIEWS * share) // 10_000):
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


def write_impressions(folder, rows):
    """Requests of 20 items each, four for each user on average, with 5% of the items clicked."""
    random = np.random.default_rng(0)
    users, items = make_ids(random, rows // SHOWN // 4), make_ids(random, rows // 50)
    with (folder / "items.csv").open("w") as file:
        file.write("item_id,title,brand,price\n")
        file.writelines(
            f'{item},"Kettle {n}, red",Acme,{n % 90}.5\n' for n, item in enumerate(items)
        )
    with (folder / "log.csv").open("w") as file:
        file.write("request_id,user_id,timestamp,item_id,position,score,event,country,query\n")
        for request in make_ids(random, rows // SHOWN):
            user = int(random.random() ** 1.5 * len(users))
            when = np.datetime64(int(random.integers(1.7e9, 1.71e9)), "s")
            shown = random.choice(len(items), SHOWN, replace=False).tolist()
            file.writelines(
                f"{request},{users[user]},{when},{items[item]},{place},{1 / place:.4f},"
                f"{'purchase' if luck < 0.01 else 'click' if luck < 0.05 else 'none'},"
                f"C{user % 12},red kettle\n"
                for place, (item, luck) in enumerate(
                    zip(shown, random.random(SHOWN).tolist(), strict=True), 1
                )
            )
    return [folder / "log.csv", folder / "items.csv"]


def write_lists(log):
    """Write the same log with a row for each request, and its items between bars."""
    path = log.with_name("lists.csv")
    with log.open() as long, path.open("w") as file:
        rows = csv.reader(long)
        next(rows)
        file.write("request_id,user_id,timestamp,country,query,shown,scores,click,purchase\n")
        for _, group in itertools.groupby(rows, key=lambda row: row[0]):
            items = list(group)
            lists = [[row[3] for row in items], [row[5] for row in items]]
            lists += [[row[3] for row in items if row[6] == did] for did in ("click", "purchase")]
            print(*items[0][:3], *items[0][7:], *map("|".join, lists), sep=",", file=file)
    return path


class Usage(NamedTuple):
    cpu: float
    wall: float
    gigabytes: float

    def __str__(self):
        return f"{self.cpu:6.1f} s of CPU {self.wall:6.1f} s {self.gigabytes:5.2f} GB of memory"


def measure(*command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return Usage(cpu, time.perf_counter() - start, usage.ru_maxrss / 1e6)


def prepare(name, rows, files, *options):
    os.sync()
    command = [Path(sys.executable).with_name("recprompt"), "prepare", name, *files, *options]
    usage = measure(*command, "-o", files[0].with_name("out.jsonl"))
    print(f"{name:11} {rows:10,} rows, {files[0].stat().st_size / 1e9:.1f} GB: {usage}", flush=True)
    return usage


def time_yelp(rows, with_pandas=False):
    with tempfile.TemporaryDirectory() as folder:
        files = write_download(Path(folder), rows / REVIEWS)[::-1]
        usage = prepare("yelp", rows, files)
        if with_pandas:
            print(f"{'json and pandas:':36}", measure(sys.executable, "-c", PANDAS, *files))
        return usage


def compare_impressions(rows):
    with tempfile.TemporaryDirectory() as folder:
        ours = prepare("impressions", rows, write_impressions(Path(folder), rows), *OPTIONS)
    ratios = [mine / yelp for mine, yelp in zip(ours, time_yelp(rows), strict=True)]
    print("impressions / yelp: {:.2f} in CPU, {:.2f} in time, {:.2f} in memory".format(*ratios))
    if max(ratios) > 2:
        sys.exit("The target is at most 2.")


def compare_lists(rows):
    with tempfile.TemporaryDirectory() as folder:
        log, items = write_impressions(Path(folder), rows)
        long = prepare("impressions", rows, [log, items], *OPTIONS)
        expected = log.with_name("out.jsonl").read_bytes()
        options = [*OPTIONS, "--item-column", "shown", "--list-separator", "|"]
        lists = prepare("impressions", rows // SHOWN, [write_lists(log), items], *options)
        if log.with_name("out.jsonl").read_bytes() != expected:
            sys.exit("The two forms gave different datasets.")
    ratios = [mine / other for mine, other in zip(lists, long, strict=True)]
    print("lists / long form: {:.2f} in CPU, {:.2f} in time, {:.2f} in memory".format(*ratios))
    if max(ratios) > 1:
        sys.exit("The target is at most 1.")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("format", nargs="?", choices=["yelp", "impressions", "lists"])
    parser.add_argument("rows", nargs="?", type=int)
    arguments = parser.parse_args()
    if arguments.format in (None, "yelp"):
        for tenths in (1, 3, 10):
            time_yelp((arguments.rows or REVIEWS) * tenths // 10, with_pandas=tenths == 3)
    if arguments.format in (None, "impressions"):
        compare_impressions(arguments.rows or IMPRESSIONS)
    if arguments.format in (None, "lists"):
        compare_lists(arguments.rows or IMPRESSIONS)


if __name__ == "__main__":
    main()
