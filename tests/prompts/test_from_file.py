"""Prompts read from Jinja files."""

import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest
from lab import rows
from loopback import completion

from pytest_recprompt import Chat, Model, Problem, RecpromptError, parse_ids, prompt
from pytest_recprompt.prompts import self_consistency, self_refine, shuffled, sliding_window
from pytest_recprompt.prompts.phrases import Phrases

PROBLEM = Problem(
    user="u1",
    history=[{"title": "{{ 7 * 7 }} {% raw %}"}],
    candidates=[
        {"title": "Tom & Jerry's <café>", "id": "b2", "items": 3},
        {"title": "Mug", "id": "b9", "items": 1},
    ],
    context={"query": "kettle"},
)


def messages_of(made):
    """What the model gets when it is asked for its ranking."""
    sent = []
    caller = SimpleNamespace(send=lambda messages, *_, **__: sent.extend(messages) or "")
    chat = Chat(Phrases(PROBLEM), lambda: caller)
    assert made(chat) is None
    chat.ask(chat.closing)
    return [(message["role"], message["content"]) for message in sent]


@pytest.fixture
def send(tmp_path):
    def run(text, name="prod.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return messages_of(prompt.from_file(tmp_path / name))

    return run


FIRST = "{{ candidates[0].id }}"
YAML = """\
system: You rank for {{ user }}.
user: |
  Query: {{ context.query }}
  {% for item in candidates -%}
  {{ loop.index }}. {{ item.id }}
  {% endfor %}Go.
"""


@pytest.mark.parametrize("name", ["prod.yaml", "prod.YML"])
@pytest.mark.parametrize(
    "saved", [YAML, YAML.rstrip(), YAML.replace("\n", "\r\n"), "\ufeff" + YAML], ids=range(4)
)
def test_only_the_files_text_is_sent_however_it_was_saved(send, saved, name):
    assert send(saved, name) == [
        ("system", "You rank for u1."),
        ("user", "Query: kettle\n1. b2\n2. b9\nGo."),
    ]


@pytest.mark.parametrize("system", ["", "system:\n", "system: null\n"])
def test_there_is_no_default_system_message(send, system):
    assert send(f"{system}user: Hi {FIRST}", "p.yaml") == [("user", "Hi b2")]
    assert send(f"Hi {FIRST}\r\n") == [("user", "Hi b2")]


@pytest.mark.parametrize(
    "source",
    [
        "{{ history[0].title }} {{ candidates[0].title }}\n\n",
        "{{ candidates | tojson }} {{ context | tojson(indent=2) }}",
        "{% for key, value in candidates[0].items() %}\n  {{ key.title() }}\n{% endfor %}\n",
        "{{ candidates[0].get('brand', context.query.upper()) }} {{ context.page | default(1) }}",
        "{% set ns = namespace(n=1) %}{% set ns.n = ns.n + 1 %}{{ ns.n }}" + FIRST,
        "{{ candidates | map(attribute='id') | join(', ') }} {{ candidates }}",
    ],
)
def test_the_text_is_what_jinja_gives_in_production(send, source):
    assert send(source) == [("user", jinja2.Template(source).render(vars(PROBLEM)))]


def test_a_dot_reads_a_key_and_never_a_method(send):
    source = "{{ candidates[0].items }} {{ candidates[0].values is defined }}"
    assert send(source) == [("user", "3 False")]


def test_tojson_with_an_option_is_json_dumps(send):
    expected = json.dumps(PROBLEM.candidates, ensure_ascii=False)
    assert send("{{ candidates | tojson(ensure_ascii=false) }}") == [("user", expected)]


def test_a_template_includes_its_neighbours(send, tmp_path):
    (tmp_path / "part.j2").write_text("{{ candidates[1].items }}")
    assert send("n={% include 'part.j2' %}") == [("user", "n=1")]
    (tmp_path / "part.j2").write_text("\n\n{{ nope }}")
    with pytest.raises(RecpromptError, match=r"part\.j2, line 3: 'nope'"):
        send("{% include 'part.j2' %}" + FIRST)
    (tmp_path / "part.j2").write_text("Rank.{% if false %}{% include 'part.j2' %}{% endif %}")
    with pytest.raises(RecpromptError, match="never shows the candidates"):
        send("{% include 'part.j2' %}")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "p.txt",
            "a\n{{ histroy }}" + FIRST,
            "line 2: 'histroy' is undefined. A template sees history",
        ),
        ("p.txt", "a\n\n{{ context.qurey }}" + FIRST, "line 3: there is no key 'qurey' .*query"),
        ("p.txt", "{{ context.values }}" + FIRST, "line 1: there is no key 'values'"),
        ("p.txt", "{{ user.title }}" + FIRST, "line 1: .* no attribute 'title'"),
        ("p.txt", "{{ candidates | map(attribute='x') | list }}", "no key 'x'"),
        ("p.txt", "{{ candidates | map(attribute='x') | list | tojson }}", "no key 'x'"),
        ("p.txt", "{{ candidates | map(attribute='id') }}", r"`\| list`"),
        ("p.txt", "a\n{% for %}", "line 2: Expected an expression"),
        ("p.txt", "a\n{{ candidates | random }}", "line 2: No filter named 'random'"),
        ("p.txt", "a\n{{ 1 / 0 }}" + FIRST, "line 2: division by zero"),
        ("p.txt", "{{ candidates.pop() }}", "line 1: .*unsafe"),
        ("p.txt", "{{ user.__class__ }}" + FIRST, "line 1: .*__class__"),
        ("p.txt", "{% include 'gone' %}", "line 1: there is no 'gone'"),
        ("p.txt", "Rank\n{candidates}", r"line 2: .* write \{\{candidates}}"),
        ("p.txt", b"a\ncaf\xe9", "line 2: not UTF-8"),
        ("p.txt", "{{ candidates[9:] | join }}\n", "empty"),
        ("p.txt", "Rank the candidates for {{ user }}.", "never shows the candidates"),
        ("p.txt", "Rank {# {{ candidates }} #}", "never shows the candidates"),
        ("p.yaml", "user: Rank\n# {{ candidates }}", "never shows the candidates"),
        ("p.yaml", "user: Your #1 pick first {{ candidates }}", "line 1: YAML takes '#1 pick"),
        ("p.yaml", "user: Rank {{ candidates }}, #1 first", "line 1: YAML takes '#1 first'"),
        ("p.yaml", "user: Rank\n  by # of sales {{ candidates }}", "line 2: YAML takes '# of"),
        ("p.yaml", "system: a\nuser: |\n  b\n  {{ nope }}" + FIRST, "line 4: 'nope'"),
        ("p.yaml", "system: a\nuser: |\n  b\n  {% if %}", "line 4: Expected"),
        ("p.yaml", 'system: a\nuser: "b\\n\\n{{ nope }}{{ candidates }}"', "line 2: 'nope'"),
        ("p.yaml", "system: a\nuser: Rank: these", "line 2: not valid YAML"),
        ("p.yaml", "user: {{ candidates }}", "line 1: YAML does not read `user` as text"),
        ("p.yaml", "user: a\nsytem: b", "line 2: the key 'sytem'"),
        ("p.yaml", "user: a\nuser: b", "line 2: `user` is given twice"),
        ("p.yaml", "user: a\n\x07", "line 2: special characters"),
        ("p.yaml", "system: a", "no `user`"),
        ("p.yaml", "", "no `user`"),
        ("p.yaml", "messages: Rank", "line 1: `messages` is not a list"),
        ("p.yaml", "messages:\n- user: Rank", "line 2: the key 'user' would not be sent"),
        ("p.yaml", "messages:\n- role: user", "line 2: this message needs a `role` and a `cont"),
        ("p.yaml", "messages:\n- {role: human, content: a}", "line 2: the role 'human'"),
        ("p.yaml", "messages:\n- {role: user, content: Rank, please}", "the key 'please'"),
        ("p.yaml", "messages:\n- {role: user, content: [b2]}", "not read `content` as text"),
        ("p.yaml", "messages:\n- {role: assistant, content: a}", "line 2: the last message"),
        ("p.yaml", "messages:\n- role: user\n  content: |\n    a\n    {% if %}", "line 5: Exp"),
        ("p.yaml", "messages: [{role: user, content: a}]\nsystem: b", "line 2: `system` cannot"),
        ("p.yaml", "user: a\ntemperature: 0", "line 2: .* go under `settings:`"),
        ("p.yaml", "user: a\nsettings: [1]", "line 2: `settings` are not names"),
        ("p.yaml", "user: a\nsettings: {a: !!python/name:os.system ''}", "line 2: not valid"),
        ("p.yaml", "user: a\nsettings: {attempts: 1}", "'attempts' would be sent to the model"),
        ("p.json", '{"messages": [{"role": "user"}]}', "the ending .yaml"),
    ],
)
def test_an_error_names_the_file_and_the_line(send, name, text, message):
    with pytest.raises(RecpromptError, match=f"{name}.*{message}"):
        send(text, name)


def test_the_path_is_relative_to_the_calling_file_or_else_the_folder(tmp_path, monkeypatch):
    (evals := tmp_path / "evals").mkdir()
    (evals / "prod.j2").write_text(f"beside the file {FIRST}")
    (tmp_path / "prod.j2").write_text(f"in the folder {FIRST}")
    code = "made = prompt.from_file('prod.j2')"
    (evals / "study.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    exec(code, notebook := {"prompt": prompt})
    in_file = runpy.run_path(str(evals / "study.py"), {"prompt": prompt})
    assert messages_of(in_file["made"]) == [("user", "beside the file b2")]
    assert messages_of(notebook["made"]) == [("user", "in the folder b2")]
    with pytest.raises(RecpromptError, match=r"gone\.j2: No such file"):
        prompt.from_file("gone.j2")


def test_the_name_and_the_options(tmp_path):
    (path := tmp_path / "prod.v2.md").write_text(FIRST)
    made = prompt.from_file(path, parse=parse_ids, attempts=1, fallback="given")
    assert (made.name, made.parse, made.attempts) == ("prod.v2", parse_ids, 1)
    assert made.fallback == "given"
    with pytest.raises(RecpromptError, match="parse= is a function"):
        prompt.from_file(path, parse="ids")
    with pytest.raises(RecpromptError, match="'parser' would be sent to the model"):
        prompt.from_file(path, parser=parse_ids)


def test_a_real_comment_and_a_hash_in_a_block_are_no_errors(send):
    text = f"system: See {FIRST}  # short\nuser: |\n  Your #1 pick"
    assert send(text, "p.yaml") == [("system", "See b2"), ("user", "Your #1 pick")]


def test_the_manuals_example(send):
    page = (Path(__file__).parents[2] / "docs/guide/getting-started.md").read_text("utf-8")
    [_, (_, text)] = send(page.split("```yaml\n")[1].split("```")[0], "prod.yaml")
    assert text.endswith("ids.\nb2: Tom & Jerry's <café>\nb9: Mug\n")


def test_messages_are_sent_as_they_are_written(send):
    roles = ["system", "developer", "user", "user", "assistant", "system", "user"]
    messages = [{"role": role, "content": f"{n} {FIRST}"} for n, role in enumerate(roles)]
    expected = [(role, f"{n} b2") for n, role in enumerate(roles)]
    assert send(json.dumps({"messages": messages}, indent=2), "p.yaml") == expected
    assert send(json.dumps({"messages": messages[2:]}), "p.yaml") == expected[2:]


def test_examples_and_settings_reach_the_provider_under_every_strategy(lab, server):
    page = (Path(__file__).parents[2] / "docs/reference/prompts.md").read_text(encoding="utf-8")
    (lab.path / "few.yaml").write_text(page.split("```yaml\n")[1].split("```")[0] + "  seed: 1\n")
    few = prompt.from_file(lab.path / "few.yaml", parse=parse_ids, max_tokens=200, seed=2)
    server.respond = lambda request: completion('{"ranking": ["c3", "c1"]}')
    model = Model("sim", id="openai/sim", api_base=server.url, api_key="x", max_tokens=9)
    for made in few, shuffled(few, 2), sliding_window(few, 6, 4), self_consistency(few):
        study = lab.study(made, models=[model], problems=1)
        assert rows(lab.record(study))[0].ranked == rows(lab.run(study))[0].ranked == 2
    assert len(server.requests) > 8
    for request in server.requests:
        sent = request["response_format"], request["max_tokens"], request["seed"]
        assert sent == ({"type": "json_object"}, 200, 2)
        assert request["messages"][2]["content"] == '{"ranking": ["x2", "x1"]}'
    assert server.requests[0]["messages"][3]["content"].endswith("c8 (Other I), c9 (Other J).")
    edited = prompt.from_file(lab.path / "few.yaml", parse=parse_ids, max_tokens=200)
    assert "seed" in lab.error(lab.study(edited, models=[model], problems=1))
    server.requests.clear()
    lab.record(lab.study(self_refine(few), models=[model], problems=1))
    assert ["response_format" in request for request in server.requests][-2:] == [False, True]


def test_jinja_and_yaml_are_imported_only_for_a_file():
    code = (
        "import sys, pytest_recprompt.prompts; sys.exit(bool({'jinja2', 'yaml'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
