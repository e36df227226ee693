"""Prompts written as Jinja files. This module is imported only by `prompt.from_file`."""

import json
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import yaml
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import htmlsafe_json_dumps
from jinja2.visitor import NodeTransformer

from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Chat

_NAMES = ("history", "candidates", "context", "user")
_FORMAT_FIELD = re.compile(rf"(?<!{{){{(?:{'|'.join(_NAMES)})}}")
_TEXT_AS_COMMENT = re.compile(r"[ \t]+#(?:\d|.*?{[{%]).*")


class TemplateFile:
    """A prompt file. Calling it with a chat replaces the paper's text with the file's messages."""

    def __init__(self, path: Path) -> None:
        try:
            text = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise RecpromptError(
                f"{path}: {error.strerror}. A prompt's path is relative to the file that names it."
            ) from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise RecpromptError(f"{path}, line {line}: not UTF-8. Save it as UTF-8.") from None
        if (field := _FORMAT_FIELD.search(text)) and not re.search(r"{%|{{\W*\w+ *[.|[}]", text):
            line = text.count("\n", 0, field.start()) + 1
            raise RecpromptError(
                f"{path}, line {line}: {field[0]} would be sent as it is. In Jinja, write "
                f"{{{field[0]}}}."
            )
        self._path = path
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        self._turns = _read_yaml(path, text) if is_yaml else {"user": _Turn(path, text)}
        if not any(turn.uses_candidates for turn in self._turns.values()):
            raise RecpromptError(
                f"{path}: the prompt never shows the candidates, so the model could not rank them. "
                "Add {{ candidates }}, or a loop over them."
            )

    def __call__(self, chat: Chat) -> None:
        values = {name: getattr(chat.problem, name) for name in _NAMES}
        texts = {role: turn.render(values) for role, turn in self._turns.items()}
        if not texts["user"].strip():
            raise RecpromptError(f"{self._path}: the user's turn comes out empty.")
        chat.system, chat.opening, chat.closing = texts.get("system"), "", texts["user"]


class _Turn:
    """The template of one message, which starts at `line` of its file.

    `keeps_lines` is false where YAML folds lines, so that an error can name only the first.
    """

    def __init__(self, path: Path, source: str, line: int = 1, keeps_lines: bool = True) -> None:
        self._path, self._line, self._keeps_lines = path, line, keeps_lines
        environment = _Sandbox(path.parent)
        with self._naming_the_line():
            code = environment.compile(source, filename=str(path))
            self._template = jinja2.Template.from_code(environment, code, environment.globals)
            self.uses_candidates = _uses_candidates(environment, source, set())

    def render(self, values: Mapping[str, Any]) -> str:
        with self._naming_the_line():
            return self._template.render(values)

    @contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        """Turn any error in the template into one that names its file and line."""
        try:
            yield
        except Exception as error:
            file, line = str(self._path), 1
            if isinstance(error, jinja2.TemplateSyntaxError):
                file, line = error.filename or file, error.lineno
            # Jinja adds a frame for each template, with the template's own line.
            for frame, number in traceback.walk_tb(error.__traceback__):
                if "__jinja_exception__" in frame.f_globals:
                    file, line = frame.f_code.co_filename, number
            if file == str(self._path):
                line = self._line + (line - 1 if self._keeps_lines else 0)
            reason = (getattr(error, "message", None) or str(error)).rstrip(".")
            if isinstance(error, jinja2.TemplateNotFound):
                reason = f"there is no {error.name!r} in the template's folder"
            elif reason.endswith("is undefined"):
                reason += f". A template sees {', '.join(_NAMES)}"
            raise RecpromptError(f"{file}, line {line}: {reason}.") from None


def _uses_candidates(environment: jinja2.Environment, source: str, visited: set[str]) -> bool:
    """Tell whether a template, or a file that it includes, reads the variable `candidates`."""
    tree = environment.parse(source)
    if any(name.name == "candidates" for name in tree.find_all(nodes.Name)):
        return True
    assert environment.loader
    for file in meta.find_referenced_templates(tree):
        if file is None:
            return True  # its name is computed, so we cannot look inside
        if file not in visited:
            visited.add(file)
            try:
                included = environment.loader.get_source(environment, file)[0]
                if _uses_candidates(environment, included, visited):
                    return True
            except jinja2.TemplateError:
                return True  # rendering reports this, with the line
    return False


def _read_yaml(path: Path, text: str) -> dict[str, _Turn]:
    def refuse(line: int, reason: str) -> RecpromptError:
        return RecpromptError(
            f"{path}, line {line + 1}: {reason}. Write `user: |` and, if you need it, "
            "`system: |`, each with its text indented below."
        )

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise refuse(line, f"not valid YAML ({error.problem})") from None
    except yaml.reader.ReaderError as error:
        raise refuse(text.count("\n", 0, error.position), str(error.reason)) from None
    turns: dict[str, _Turn] = {}
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if key.value not in ("system", "user"):
            raise refuse(key.start_mark.line, f"the key {key.value!r} would not be sent")
        if key.value in turns:
            raise refuse(key.start_mark.line, f"`{key.value}` is given twice")
        if not isinstance(value, yaml.ScalarNode):
            raise refuse(key.start_mark.line, f"YAML does not read `{key.value}` as text")
        if lost := _TEXT_AS_COMMENT.match(text, value.end_mark.index) if not value.style else None:
            reason = f"YAML takes {lost[0].strip()!r:.60} for a comment, and would not send it"
            raise refuse(value.end_mark.line, reason)
        source = "" if value.tag.endswith(":null") else value.value
        line = value.start_mark.line + (2 if value.style in ("|", ">") else 1)
        turns[key.value] = _Turn(path, source, line, keeps_lines=value.style == "|")
    if "user" not in turns:
        raise refuse(0, "there is no `user`")
    return turns


class _Undefined(jinja2.StrictUndefined):
    def __repr__(self) -> str:
        return str(self)  # raises; a printed list would otherwise hold the word "Undefined"


class _DotsAsKeys(NodeTransformer):
    """Rewrites `item.values` as `item["values"]`, and leaves the call `item.values()` alone."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        key = nodes.Const(node.attr, lineno=node.lineno)
        return nodes.Getitem(self.visit(node.node), key, node.ctx, lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        called = node.node
        self.generic_visit(node)
        if isinstance(called, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            called.node, node.node = node.node.node, called
        return node


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's defaults, without random output and with errors for unknown names and keys."""

    def __init__(self, folder: Path) -> None:
        loader = jinja2.FileSystemLoader(folder, encoding="utf-8-sig")
        super().__init__(undefined=_Undefined, loader=loader, finalize=_printable)
        self.filters["tojson"] = _to_json
        del self.filters["random"], self.globals["lipsum"]

    def compile(self, source: Any, name: Any = None, filename: Any = None, *more: Any) -> Any:
        tree = _DotsAsKeys().visit(self.parse(source, name, filename))
        return super().compile(tree.set_environment(self), name, filename, *more)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)
        if isinstance(obj, Mapping) and argument not in obj:
            keys = ", ".join(map(str, obj)) or "none"
            return self.undefined(f"there is no key {argument!r} here (the keys are: {keys})")
        if callable(found) and isinstance(obj, str | list):
            return self.undefined(obj=obj, name=argument)
        return found


def _printable(value: object) -> object:
    if isinstance(value, Iterator):
        raise TypeError("this would print a Python object. End it with `| list` or `| join`")
    return value


def _to_json(value: object, indent: int | None = None, **options: Any) -> str:
    """Return what Jinja's `tojson` does or, given any other option, what `json.dumps` does."""
    if options:
        return json.dumps(value, indent=indent, default=str, **options)
    return htmlsafe_json_dumps(value, indent=indent, default=str, sort_keys=True)
