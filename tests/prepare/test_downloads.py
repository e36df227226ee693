"""Downloads as they come: folders, archives, and what only looks like data."""

import gzip
import io
import os
import pickle
import pty
import signal
import subprocess
import sys
import tarfile
import termios
import zipfile
from pathlib import Path

import pytest
from raw_data import ITEM_NAMES, ITEMS, LOG, LOG_NAMES, as_csv, as_json, records

from pytest_recprompt.prepare.raw import table as raw_file

RATINGS = as_csv(["userId", "movieId", "rating", "timestamp"], LOG).encode()
MOVIES = as_csv(["movieId", "title", "genres"], ITEMS).encode()
FILES = {"ml/ratings.csv": RATINGS, "ml/movies.csv": MOVIES}


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


DOWNLOADS = {
    "ml.zip": zipped(FILES | {"__MACOSX/ml/._ratings.csv": b"\0", "README": b"Hello"}),
    "ml.tar": tarred(FILES),
    "ml.tgz": tarred(FILES, "w:gz"),
    "tar in zip.zip": zipped({"ml/all.tar": tarred(FILES, "w:gz")}),
    "gzip in tar.tar": tarred({f"{name}.gz": gzip.compress(c) for name, c in FILES.items()}),
    "it's [1]*": zipped(FILES),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_archives(prepare, name):
    expected = prepare.problems(prepare.table())
    assert (
        prepare.problems(prepare.run("movielens", prepare.write(name, DOWNLOADS[name]))) == expected
    )


def test_a_folder_that_holds_the_archive_or_an_earlier_output(prepare):
    prepare.write("download/ml.zip", zipped(FILES))
    expected = prepare.problems(prepare.run("movielens", prepare.folder / "download"))
    prepare.table()
    assert prepare.problems(prepare.run("table", prepare.folder)) == expected


def test_a_path_is_no_pattern(prepare):
    expected = prepare.problems(prepare.table())
    log = prepare.write("it's/k=v/log[1]*.json", as_json(records(LOG_NAMES, LOG)))
    prepare.write("it's/k=v/log1.json", "{}")
    assert prepare.problems(prepare.run("table", log, prepare.folder / "items.csv")) == expected


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_writes_nothing_outside_the_scratch_folder(prepare, monkeypatch, pack):
    scratch = prepare.write("a/b/keep", "").parent
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    archive = pack({"../../ratings.csv": RATINGS, f"{prepare.folder}/movies.csv": MOVIES})
    assert prepare.problems(prepare.run("movielens", prepare.write("ml", archive)))
    left = {path.name for path in prepare.folder.rglob("*")}
    assert left == {"a", "b", "keep", "ml", "out.jsonl"}


def test_a_link_in_an_archive_is_not_followed(prepare):
    path = prepare.write("ml.tar", tarred({"ratings.csv": RATINGS}))
    link = tarfile.TarInfo("movies.csv")
    link.type, link.linkname = tarfile.SYMTYPE, str(prepare.write("private.csv", MOVIES))
    with tarfile.open(path, "a") as archive:
        archive.addfile(link)
    assert "no file like movies.csv" in prepare.refusal(lambda: prepare.run("movielens", path))


def nested(depth):
    return zipped({"inner.zip": nested(depth - 1)} if depth > 1 else FILES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(FILES)[:-30], "cut short or damaged"),
        (tarred(FILES)[:2000], "cut short or damaged"),
        (tarred(FILES, "w:gz")[:-4], "cut short or damaged"),
        (b"<!DOCTYPE html><title>403</title>", "a web page or an error page"),
        (b"<?xml version='1.0'?><Error/>", "a web page or an error page"),
        (b"version https://git-lfs.github.com/spec/v1", "git-LFS pointer"),
        (pickle.dumps(LOG), "this is a pickle"),
        (b"\xd0\xcf\x11\xe0", "this spreadsheet is old or has a password"),
        (b"", "the file is empty"),
        (RATINGS, "this format needs two files"),
        (zipped({"ratings.csv": RATINGS}), "holds no file like movies.csv"),
        (zipped(FILES | {"old/ratings.csv": RATINGS}), "several files like ratings.csv"),
        (nested(4), "nested over the limit of 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_download(prepare, content, cause):
    path = prepare.write("ml.zip", content)
    assert cause in prepare.refusal(lambda: prepare.run("movielens", path))


@pytest.mark.parametrize("lost", [4, 8, 200])
def test_a_gzip_of_json_that_is_cut_short(prepare, lost):
    rows = records(["reviewerID", "asin", "overall", "unixReviewTime"], LOG)
    reviews = prepare.write("r.json.gz", gzip.compress(as_json(rows).encode())[:-lost])
    items = prepare.write("meta_r.json", as_json(records(["asin", *ITEM_NAMES[1:]], ITEMS)))
    assert "cut short" in prepare.refusal(lambda: prepare.run("amazon", reviews, items))


def test_the_limit_on_unpacking(prepare, monkeypatch):
    monkeypatch.setattr(raw_file, "_ALWAYS_ALLOWED", 2**20)
    path = prepare.write("ml.zip", zipped({"ratings.csv": b"0" * 2**22}))
    assert "over 200 times its size" in prepare.refusal(lambda: prepare.run("movielens", path))


def test_progress_on_a_terminal_and_ctrl_c(prepare, ctrl_c):
    rows = "".join(f"{n % 9999},{n % 90:03},5,1/13/2001 {n % 24}:00\n" for n in range(300_000))
    log = prepare.write("log.csv", as_csv(LOG_NAMES, []) + rows)
    items = prepare.write("items.csv", as_csv(ITEM_NAMES, ITEMS))
    scratch = prepare.write("scratch/keep", "").parent
    command = [Path(sys.executable).with_name("recprompt"), "prepare", "table", log, items]
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(
        [*command, "-o", prepare.out], stderr=terminal, env=os.environ | {"TMPDIR": str(scratch)}
    ) as process:
        os.close(terminal)
        shown = b""
        while b"Reading" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
    shown += os.read(screen, 2**16)
    os.close(screen)
    assert b"%" in shown
    assert shown.rstrip().endswith(b"Aborted!"), shown
    assert (prepare.out.exists(), [*scratch.iterdir()]) == (False, [scratch / "keep"])
