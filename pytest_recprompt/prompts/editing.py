"""The plain texts of a prompt file that a search may rewrite, and the file with one replaced."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

import jinja2
import yaml

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.files import write_whole
from pytest_recprompt.prompts.prompt import Prompt, with_options_of
from pytest_recprompt.prompts.template import TemplateFile

_COMMENT = r"\{#.*?#\}"
_RAW = r"\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw\s*[-+]?%\}"
_BLANK = rf"(?:\s|{_COMMENT})*+"
_PLAIN = rf"{_BLANK}(?P<text>(?:{_RAW}|(?!\{{[{{%#]).)*+){_BLANK}"
_BLOCK = re.compile(
    rf"{_COMMENT}|{_RAW}|\{{%[-+]?\s*block\s+(?P<name>\w+)[^%]*%\}}"
    rf"(?:{_PLAIN}(?=\{{%[-+]?\s*endblock))?",
    re.DOTALL,
)
_HOW_TO_MARK = "Put {% block advice %} and {% endblock %} around the plain text to rewrite."


class Passage(NamedTuple):
    """Text with no variable in it, and where it stands in the template of one message."""

    name: str
    text: str
    """As the model gets it."""
    turn: int
    start: int
    end: int


class Draft:
    """A version of a prompt file. Its prompt is read from the very text that `save` writes."""

    def __init__(self, prompt: Prompt) -> None:
        if not isinstance(file := prompt._conduct, TemplateFile):
            raise RecpromptError(
                f"Only a prompt that prompt.from_file returns can be rewritten, and "
                f"{prompt.name!r} is Python code. Move its text to a Jinja or YAML file."
            )
        self.prompt, self.file = prompt, file
        self.passages = _passages(file)

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(passage.text for passage in self.passages)

    def edited(self, place: int, text: str) -> "Draft | None":
        """Return the draft with another text in one passage, or None if the file cannot hold it."""
        passage, file = self.passages[place], self.file
        is_syntax = re.search(r"\{[{%#]|\{$", text)
        new = f"{{% raw %}}{text}{{% endraw %}}" if is_syntax else text
        sources = [turn.source for turn in file.turns]
        source = sources[passage.turn]
        whole = sources[passage.turn] = source[: passage.start] + new + source[passage.end :]
        texts = (*self.texts[:place], text, *self.texts[place + 1 :])
        node, old = file.turns[passage.turn].node, source[passage.start : passage.end]
        for content in _yaml_spellings(file.text, node, old, new, whole) if node else [whole]:
            # A spelling counts only if it reads back as meant, so no reply can become a template.
            with suppress(RecpromptError, jinja2.TemplateError, UnicodeError):
                read = TemplateFile(file.path, file.overrides, content.encode().decode())
                draft = Draft(with_options_of(self.prompt, self.prompt.name, read))
                if [turn.source for turn in read.turns] == sources and draft.texts == texts:
                    return draft
        return None

    def save(self, path: Path, original: "Draft") -> None:
        """Write the file, with the line ends and the byte order mark that the original has."""
        source = self.file.path
        if path.suffix.lower() != source.suffix.lower():
            raise RecpromptError(f"{path}: give it the ending of {source.name}, to be read alike.")
        stored = source.read_bytes().decode(errors="replace") if source.is_file() else ""
        is_known = re.sub(r"^\ufeff|\r(?=\n)", "", stored) in (original.file.text, self.file.text)
        if stored and not is_known and path.exists() and path.samefile(source):
            raise RecpromptError(
                f"{path} was edited after it was read, and saving would undo that. Save the prompt "
                "under another name."
            )
        text = self.file.text.replace("\n", "\r\n" if "\r\n" in stored else "\n")
        write_whole(
            path.resolve(), [text.encode("utf-8-sig" if stored[:1] == "\ufeff" else "utf-8")]
        )


def _passages(file: TemplateFile) -> list[Passage]:
    """Return the blocks that hold plain text or, in a file with no block, the system text."""
    found = [
        (block["name"], place, block)
        for place, turn in enumerate(file.turns)
        for block in _BLOCK.finditer(turn.source)
        if block["name"]
    ]
    cause = "its blocks hold Jinja, which a rewrite could lose"
    if not found:
        cause = "it has no block and no system text"
        if (first := file.turns[0]).role in ("system", "developer"):
            cause = "it has no block, and its system text holds Jinja, which a rewrite could lose"
            plain = re.fullmatch(_PLAIN, first.source, re.DOTALL)
            found = [("system", 0, plain)] if plain else []
    passages = []
    for name, place, match in found:
        if match["text"] is not None:
            start, source = match.start("text"), match["text"].rstrip()
            text = jinja2.Template(source).render()
            passages.append(Passage(name, text, place, start, start + len(source)))
    if not passages:
        raise RecpromptError(f"{file.path}: nothing can be rewritten, as {cause}. {_HOW_TO_MARK}")
    return passages


def _yaml_spellings(
    content: str, node: yaml.ScalarNode, old: str, new: str, whole: str
) -> Iterator[str]:
    """Yield guesses at the file with `new` for `old` in one scalar, whose value is then `whole`.

    The first ones change nothing else. The last two write that scalar anew.
    """
    start = node.start_mark.index
    end = start + len(content[start : node.end_mark.index].rstrip())
    line = content[content.rfind("\n", 0, start) + 1 :]
    margin = " " * (len(line) - len(line.lstrip(" -")) + 2)
    if second_line := re.search(r"\n( +)\S", content[start:end]):
        margin = second_line[1]

    def spelled(text: str) -> str:
        if node.style == '"':
            return json.dumps(text, ensure_ascii=False)[1:-1]
        if node.style != "|":  # YAML folds the first line end of each run away
            text = re.sub(
                r"\n+", "\\g<0>\n", text.replace("'", "''") if node.style == "'" else text
            )
        return indent(text, margin).removeprefix(margin)

    words = r"\s+".join(map(re.escape, spelled(old).split())) or r"(?=\{%)"
    for match in re.compile(words).finditer(content, start, end):
        yield content[: match.start()] + spelled(new) + content[match.end() :]
    block = ("|\n" if whole.endswith("\n") else "|-\n") + indent(whole.rstrip("\n"), margin)
    for scalar in block, json.dumps(whole, ensure_ascii=False):
        yield content[:start] + " " * (start == end) + scalar + content[end:]
