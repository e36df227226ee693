"""The manual's examples, run as they are written, in a project that `recprompt init` made."""

import itertools
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from click.testing import CliRunner
from loopback import completion

from pytest_recprompt.analysis.report import Report
from pytest_recprompt.analysis.run import WarningKind
from pytest_recprompt.cli.main import main
from pytest_recprompt.scores.results import Result

ROOT = Path(__file__).parents[1]


def blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def init(folder):
    result = CliRunner().invoke(main, ["init", str(folder)])
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "project").mkdir()
    return made


@pytest.fixture
def shell(folder):
    def run(script, status=0, **more):
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        env |= {"COLUMNS": "100", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", **more}
        done = subprocess.run(
            ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, encoding="utf-8"
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def follow(folder, shell, server):
    """The hosted model of the examples is a simulated one on loopback."""
    provider = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "unused"}
    server.respond = lambda request: completion(json.dumps(list(range(1, 11))))

    def run(steps):
        """Take a page's name, or some of its blocks."""
        for kind, text in blocks(steps) if isinstance(steps, str) else steps:
            if kind in ("python", "yaml"):
                path = folder / text.partition("\n")[0].removeprefix("# ")
                path.parent.mkdir(exist_ok=True)
                path.write_text(text)
            elif kind == "sh":
                shell(text, **provider)

    return run


def made_up_log():
    """Each user clicks the items of one theme, wherever the retriever put them."""
    draw, themes = random.Random(0), ["Garden", "Baking", "Guitar", "Camping"]
    yield "request_id,user_id,timestamp,item_id,title,position,event,country"
    for user, day in itertools.product(range(20), range(1, 4)):
        shown = draw.sample([(theme, number) for theme in themes for number in (day, day + 3)], 8)
        for position, (theme, number) in enumerate(shown, 1):
            event = ("click", "purchase")[number > 3] if theme == themes[user % 4] else "none"
            request = f"r{user}-{day},u{user},2025-03-0{day} 09:30:00"
            item = f"{theme.lower()}{number},{theme} Kit {number}"
            yield f"{request},{item},{position},{event},{'JP' if user < 8 else 'US'}"


def by_theme(request):
    liked, _, *lines = request["messages"][-1]["content"].splitlines()
    items = [line.split(": ") for line in lines]
    return completion(json.dumps([id for id, title in items if title.split()[0] in liked]))


@pytest.mark.slow
def test_getting_started(folder, follow, server):
    (folder / "log.csv").write_text("\n".join(made_up_log()))
    server.respond = by_theme
    follow("guide/getting-started.md")
    report = json.loads((folder / "reports/requests/report.json").read_bytes())
    assert [gate["verdict"] for gate in report["gates"]] == ["pass", "pass"]
    # A first request has no history, so the model ranks nothing and the logged order stands.
    prod, logged = report["cells"]
    assert (prod["problems"], prod["failure_rate"]) == (60, pytest.approx(1 / 3))
    assert prod["scores"]["clicks"] > logged["scores"]["clicks"]
    assert len(server.requests) == 60


@pytest.mark.slow
def test_choosing(folder, shell, follow, server):
    init(folder)
    (folder / "log.csv").write_text("\n".join(made_up_log()))
    earlier = blocks("guide/getting-started.md")
    follow([next(block for block in earlier if block[0] == "yaml")])
    shell(
        "recprompt prepare impressions log.csv -o evals/datasets/requests.jsonl "
        "--grades click=1,purchase=3 --position-bias 1 --users 6"
    )
    study, first, rest = blocks("guide/choosing.md")
    follow([study, first])
    follow([("python", study[1].replace("    users=5,\n", "")), rest])
    report = json.loads((folder / "reports/compare/report.json").read_bytes())
    assert [cell["users"] for cell in report["cells"]] == [6] * 7
    assert report["baseline"] == "prod"


@pytest.mark.slow
def test_your_own_code(folder, shell, follow, server):
    init(folder)
    *ranker, (_, script) = blocks("guide/your-own-code.md")
    follow(ranker)
    assert len(server.requests) == 100

    (folder / "example.py").write_text(script)
    printed = shell("python example.py")
    assert re.search(
        "Nothing to record.*baseline +0.192.*fail baseline is not shown", printed, re.S
    )
    assert (folder / "trec/shop/smollm2-1.7b/baseline.run").exists()
    assert (folder / "out/report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["reference/racing.md", "reference/improving.md"])
def test_a_race_and_a_search_replay_from_the_starter(folder, shell, page):
    init(folder)
    command, shown = dict(blocks(page))["console"].removeprefix("$ ").split("\n", 1)
    output = shell(command)
    assert all(part in output for part in shown.split("...\n"))


@pytest.mark.slow
def test_ci_and_reports(folder, follow, shell):
    init(folder)
    init(folder.with_name("base"))
    (folder / "ranks.csv").write_text("user,dataset,model,prompt,rank\nu,d,m,old,1\nu,d,m,new,2\n")
    follow("guide/ci.md")
    follow("reference/commands.md")
    shell("cp -r shards/1 part1; cp -r shards/2 part2")
    follow("reference/reports.md")
    shell("diff -r again merged")


@pytest.mark.slow
def test_the_loop_prints_what_the_page_shows(folder, shell):
    init(folder)
    study = folder / "evals/test_shop.py"
    for kind, text in blocks("guide/changing-a-prompt.md"):
        if kind == "python":
            assert text in study.read_text()
        elif kind == "diff":
            old, new = ("".join(re.findall(f"^[{sign}](.*\n)", text, re.M)) for sign in "-+")
            assert old in study.read_text()
            study.write_text(study.read_text().replace(old, new))
        else:
            command, shown = text.removeprefix("$ ").split("\n", 1)
            if "--recprompt-budget" in command:
                # In place of the model, its real replies, as another study's to be copied.
                (other := folder / "cassettes/other/shop/smollm2-1.7b").mkdir(parents=True)
                shutil.copy(ROOT / "tests/recordings/by_name_in_one_turn.jsonl", other)
            output = shell(command, status=None)
            for part in shown.split("...\n"):
                assert part in output


def test_the_snippets_run(project):
    (project.path / "few_shot.yaml").write_text(dict(blocks("reference/prompts.md"))["yaml"])
    made, metric, gates, models, dataset = (
        "".join(text for kind, text in blocks(f"reference/{page}.md") if kind == "python")
        for page in ("prompts", "studies", "gates", "models", "datasets")
    )
    exec(metric + dataset, names := {})
    assert (names["brands"].name, names["clicks"].name) == ("brands", "clicks")
    project.study(
        gates,
        before=made + models,
        prompts="[baseline, rephrase, react, dislikes]",
        models="[model('small'), model('large')]",
    )
    project.record("--recprompt-accept")
    cells = [seen for name, seen in project.outcomes().items() if "ranking" in name]
    assert cells == ["passed"] * 8
    assert len(project.verdicts()) == gates.count("study.expect")
    assert project.verdicts()["test_holds"] == "pass"


def test_the_reference_has_every_flag(project):
    flags = set(re.findall(r"--recprompt-\w+", project.run("--help").stdout.str()))
    page = (ROOT / "docs/reference/commands.md").read_text("utf-8")
    assert flags == set(re.findall(r"--recprompt-\w+", page))


def test_the_reference_has_every_warning_and_field():
    warnings, files = (
        set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", page.read_text("utf-8")))))
        for page in (ROOT / "docs/reference/reports.md", ROOT / "docs/reference/result-files.md")
    )
    assert set(get_args(WarningKind)) <= warnings
    assert {*Result.__struct_fields__, *Report.__struct_fields__} - files == {"lookup"}


def test_links_lead_somewhere():
    others = [*ROOT.glob("evals/**/*.md"), *ROOT.glob("tests/**/README.md")]
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *others]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, (page, anchor)


@pytest.mark.slow
def test_init_overwrites_nothing(folder, shell):
    own = {".gitignore": "mine\n", "pyproject.toml": "", "evals/requirements.txt": "mine\n"}
    (folder / "evals").mkdir()
    for name, text in own.items():
        (folder / name).write_text(text)
    assert init(folder).endswith(f"cd {shlex.quote(str(folder))} && pytest evals\n")
    assert {name: (folder / name).read_text() for name in own} == own
    assert not (folder / "pytest.ini").exists()
    assert "wrote" not in init(folder)
    untracked = shell("git init -q; pytest evals >/dev/null; git ls-files -o --exclude-standard")
    assert "accepted.json" in untracked
    assert "reports/shop" not in untracked
