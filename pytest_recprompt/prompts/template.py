"""Prompts written as Jinja files. This module loads only once a prompt file is read."""

import difflib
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

from pytest_recprompt.data.problem import Problem
from pytest_recprompt.errors import RecpromptError
from pytest_recprompt.prompts.chat import Chat, Message, use_messages

_NAMES = ("history", "candidates", "context", "user")
_ROLES = ("system", "developer", "user", "assistant")
_OPTIONS = ("parse", "attempts", "fallback", "name", "settings")
_LAYOUT = (
    "Write `user: |` and, if you need it, `system: |`, each with its text indented below. Or write "
    "`messages:`, a list in which each has a `role:` and a `content: |`."
)
_JSON_MESSAGES = re.compile(r'\s*{.*"messages"\s*:\s*\[', re.DOTALL)
_FORMAT_FIELD = re.compile(rf"(?<!{{){{(?:{'|'.join(_NAMES)})}}")
_TEXT_AS_COMMENT = re.compile(r"[ \t]+#(?:\d|.*?{[{%]).*")


class TemplateFile:
    """A prompt file. Calling it with a chat replaces the paper's text with the file's messages.

    `settings` override the file's own. `text` is read in place of the file's content.
    """

    def __init__(self, path: Path, settings: Mapping[str, Any], text: str | None = None) -> None:
        try:
            text = path.read_text(encoding="utf-8-sig") if text is None else text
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
        if path.suffix.lower() == ".json" and _JSON_MESSAGES.match(text):
            raise RecpromptError(
                f"{path}: all of this file would be sent as the user's turn. To send its "
                "`messages`, give it the ending .yaml, since JSON is YAML too."
            )
        self.path, self.text, self.overrides = path, text, settings
        if path.suffix.lower() in (".yaml", ".yml"):
            file = _YamlFile(path, text)
            self.turns, self._settings = file.turns, {**file.settings, **settings}
        else:
            self.turns, self._settings = [_Turn("user", path, text)], dict(settings)
        for name in self._settings:
            # A model that is a function would ignore `parser=`, and the score would be wrong.
            if difflib.get_close_matches(name, _OPTIONS, cutoff=0.85):
                raise RecpromptError(
                    f"{path}: {name!r} would be sent to the model as a setting. The prompt's own "
                    "options are keywords of prompt.from_file: parse=, attempts= and fallback=. "
                    "So is each setting, as in temperature=0."
                )
        if not any(turn.uses_candidates for turn in self.turns):
            raise RecpromptError(
                f"{path}: the prompt never shows the candidates, so the model could not rank them. "
                "Add {{ candidates }}, or a loop over them."
            )

    def __call__(self, chat: Chat) -> None:
        use_messages(chat, self.messages(chat.problem), self._settings)

    def messages(self, problem: Problem) -> list[Message]:
        values = {name: getattr(problem, name) for name in _NAMES}
        messages = [{"role": turn.role, "content": turn.render(values)} for turn in self.turns]
        if not messages[-1]["content"].strip():
            raise RecpromptError(f"{self.path}: the user's turn comes out empty.")
        return messages


class _Turn:
    """The template of one message, which is a `node` of a YAML file or else the whole file."""

    def __init__(
        self, role: str, path: Path, source: str, node: yaml.ScalarNode | None = None
    ) -> None:
        self.role, self._path, self.source, self.node = role, path, source, node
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
            if file == str(self._path) and (node := self.node):
                # Where YAML folds lines, only the first can be named.
                line = node.start_mark.line + 1 + (line if node.style == "|" else node.style == ">")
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


class _YamlFile:
    """The messages and settings of a YAML file. It is read as nodes, so that errors name a line."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        try:
            root = yaml.compose(text, yaml.SafeLoader)
            keys = self._keys(root, ("system", "user", "messages", "settings"))
            self.settings = self._read_settings(keys.pop("settings", None))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            raise self._error(line, f"not valid YAML ({error.problem})") from None
        except yaml.reader.ReaderError as error:
            raise self._error(text.count("\n", 0, error.position), str(error.reason)) from None
        if "messages" in keys:
            self.turns = self._read_messages(keys.pop("messages"))
            for name, node in keys.items():
                raise self._error(node, f"`{name}` cannot stand beside `messages`")
        elif "user" in keys:
            self.turns = [self._turn(role, role, keys[role]) for role in sorted(keys)]
        else:
            raise self._error(0, "there is no `user`, and no `messages`")

    def _read_messages(self, node: yaml.Node) -> list[_Turn]:
        turns = []
        for message in node.value if isinstance(node, yaml.SequenceNode) else ():
            if len(keys := self._keys(message, ("role", "content"))) < 2:
                raise self._error(message, "this message needs a `role` and a `content`")
            if (role := str(keys["role"].value).lower()) not in _ROLES:
                reason = f"the role {role!r:.40} is unknown"
                raise self._error(keys["role"], reason, f"Write one of {', '.join(_ROLES)}.")
            turns.append(self._turn(role, "content", keys["content"]))
        if not turns:
            raise self._error(node, "`messages` is not a list of messages")
        if turns[-1].role != "user":
            advice = "End with the user's request for the ranking."
            raise self._error(node.value[-1], f"the last message is the {role}'s", advice)
        return turns

    def _read_settings(self, node: yaml.Node | None) -> dict[str, Any]:
        settings = node and yaml.SafeLoader("").construct_document(node)
        if node and settings and not isinstance(settings, dict):
            advice = "Write each on a line of its own, as in `temperature: 0`."
            raise self._error(node, "`settings` are not names with values", advice)
        return {str(name): value for name, value in (settings or {}).items()}

    def _keys(self, node: yaml.Node | None, known: tuple[str, ...]) -> dict[str, yaml.Node]:
        values = {}
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value not in known:
                more = " A model's settings go under `settings:`." if "settings" in known else ""
                raise self._error(key, f"the key {key.value!r} would not be sent", _LAYOUT + more)
            if key.value in values:
                raise self._error(key, f"`{key.value}` is given twice")
            values[key.value] = value
        return values

    def _turn(self, role: str, key: str, node: yaml.Node) -> _Turn:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, f"YAML does not read `{key}` as text")
        if not node.style and (lost := _TEXT_AS_COMMENT.match(self._text, node.end_mark.index)):
            reason = f"YAML takes {lost[0].strip()!r:.60} for a comment, and would not send it"
            raise self._error(node.end_mark.line, reason)
        source = "" if node.tag.endswith(":null") else node.value
        return _Turn(role, self._path, source, node)

    def _error(self, place: yaml.Node | int, reason: str, advice: str = _LAYOUT) -> RecpromptError:
        line = place if isinstance(place, int) else place.start_mark.line
        return RecpromptError(f"{self._path}, line {line + 1}: {reason}. {advice}")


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
