"""Replacing one text of a prompt file, and nothing else."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_recprompt import Problem, RecpromptError, prompt
from pytest_recprompt.prompts.editing import Draft

USER = "user: '{{ candidates }}'  # kept\n"
BLOCK = "{% block advice %}Old text.{% endblock %}"
PROBLEM = Problem(user="u", history=[], candidates=[])
LAYOUTS = [
    f"# top\nsystem: |  # why\n    Old text.\n\n{USER}",
    f"system: >-\n  Old\n  text.\n{USER}",
    f"system: Old text.  # why\n{USER}",
    f"system: 'Old text.'\n{USER}",
    f'{USER}system: "Old text."',
    f"system: |\n  Old text. {{# {BLOCK} #}}\n  {BLOCK} Old text.\n{USER}",
    "messages:\n- role: system\n  content: Old text.\n- {role: user, content: '{{ candidates }}'}",
    '{"messages": [{"role": "user", "content": "' + BLOCK + '\\n{{ candidates }}"}]}',
    "user: |\n  {{candidates}}\n  {% block a -%}\n   {# why #}\n   Old text.\n  {%- endblock %}\n",
]


def draft_of(folder, text, name="p.yaml"):
    (folder / name).write_bytes(text.encode())
    return Draft(prompt.from_file(folder / name))


def sent(draft):
    return [message["content"] for message in draft.file.messages(PROBLEM)]


@pytest.mark.parametrize("text", [text for text in LAYOUTS if text.count("Old text.") == 1])
def test_a_simple_text_changes_nothing_else(tmp_path, text):
    draft = draft_of(tmp_path, text)
    assert draft.texts == ("Old text.",)
    assert draft.edited(0, "New words").file.text == text.replace("Old text.", "New words")


PIECES = [
    "a",
    "é😀",
    " ",
    "\n",
    "\n\n",
    "  - b",
    ": ",
    " #",
    "'",
    '"',
    "\\",
    "{{ user }}",
    "{",
    "{#",
]


@pytest.mark.parametrize("text", LAYOUTS)
def test_any_text_reaches_the_model_as_it_is_and_comments_stay(tmp_path, text):
    draft = draft_of(tmp_path, text)
    marked = sent(draft.edited(0, "MARK"))

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).map(str.strip))
    def check(new):
        edited = draft.edited(0, new or "a")
        assert sent(edited) == [content.replace("MARK", new or "a") for content in marked]
        assert all(edited.file.text.count(word) == text.count(word) for word in ("why", "kept"))
        assert sent(edited.edited(0, "MARK")) == marked

    check()


def test_a_text_that_would_run_as_a_template_is_refused(tmp_path):
    draft = draft_of(tmp_path, LAYOUTS[0])
    assert draft.edited(0, "{% endraw %}{{ user }}{% raw %}") is None


def test_only_blocks_of_plain_text_are_offered(tmp_path):
    text = "{% block all %}{% block a %}A{% endblock %}{{ candidates }}{% endblock %}"
    draft = draft_of(tmp_path, text + "{% block b %}{% endblock %}", "p.txt")
    assert [(passage.name, passage.text) for passage in draft.passages] == [("a", "A"), ("b", "")]
    assert sent(draft.edited(0, "Longer").edited(1, "B")) == ["Longer[]B"]


def test_an_empty_block_is_filled_in_place(tmp_path):
    text = "user: |\n  {% if user %}{{ candidates }}{% endif %}\n  {% block a %}{% endblock %}\n"
    edited = draft_of(tmp_path, text).edited(0, "1.\n2.")
    assert edited.file.text == text.replace("a %}", "a %}1.\n  2.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (USER, "it has no block and no system text"),
        ("system: Hello {{ user }}\n" + USER, "its system text holds Jinja"),
        (
            "system: Hi\nuser: '{% block a %}{{ candidates }}{% endblock %}'",
            "its blocks hold Jinja",
        ),
    ],
)
def test_a_file_with_no_plain_text_is_refused(tmp_path, text, cause):
    with pytest.raises(RecpromptError, match=f"{cause}.*Put {{% block advice %}}"):
        draft_of(tmp_path, text)


def test_saving_keeps_line_ends_and_never_undoes_an_edit(tmp_path):
    text, path = "\ufeff" + LAYOUTS[0].replace("\n", "\r\n"), tmp_path / "p.yaml"
    edited = (draft := draft_of(tmp_path, text)).edited(0, "New\ntext.")
    edited.save(path, draft)
    assert path.read_bytes() == text.replace("Old text.", "New\r\n    text.").encode()
    path.write_text("# edited meanwhile\n" + LAYOUTS[0])
    with pytest.raises(RecpromptError, match="was edited after it was read"):
        edited.save(path, draft)
    with pytest.raises(RecpromptError, match=r"give it the ending of p\.yaml"):
        edited.save(tmp_path / "p.txt", draft)
