"""Reading a YAML or JSON file as plain values, with its variables filled in and the line of each field recorded."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from registry.errors import Location, Problem, RowmillError, suggest

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 100_000
MAX_CHARACTERS = 4 * MAX_FILE_BYTES

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
# Several lines of characters that a block can hold unchanged.
_BLOCK_TEXT = re.compile(r"(?=.*\n)(?!.*\n\n\Z)\w[\n -~\xa0-\u2027]*", re.DOTALL)
# Appended to a field's location, to record the line on which its block of text starts.
_TEXT = "|"
_STANDARD = "tag:yaml.org,2002:"
_NULL = _STANDARD + "null"
_TYPED_SCALARS = {_STANDARD + name for name in ("bool", "int", "float")}
# No schema gives the types of the values below these fields, so they keep the types that YAML gives them.
_FREE_FORM = {("transform", "params"), ("transform", "request_template")}
_ADVICE = {
    r"'\\t'": "indent with spaces, not tabs",
    r"'`'": "remove the ``` fence, or put quotes around the value",
    r"mapping values are not allowed": "check the indentation and the space after each colon up to here, "
    "and put quotes around a value that holds ': '",
    r"escape|hexdecimal": "between double quotes a backslash is written \\\\",
    r"expected|alias|cannot start": "check the indentation, and put quotes around a value that holds brackets "
    "or starts with a sign or a quote",
}


def read_documents(path: Path, variables: Mapping[str, Any]) -> list["ParsedDocument"]:
    """Read every document of a file. A variable's value is a plain value, or a node from `read_variables`."""
    return [ParsedDocument(path, root, variables) for root in _roots(path)]


def read_variables(path: Path) -> dict[str, Node]:
    """Read a file of variables. Values stay YAML nodes, because a value's type depends on the field that uses it."""
    variables: dict[str, Node] = {}
    for root in _roots(path):
        parsed = ParsedDocument(path, root, None)
        if not isinstance(root, MappingNode):
            parsed.problems.append(Problem((), "should be YAML or JSON that maps names to values, as in NAME: value"))
        if parsed.problems:
            raise RowmillError("\n".join(locate(path, parsed.lines, parsed.problems)))
        variables |= {key.value: value for key, value in root.value}
    return variables


def write_yaml(value: Any, file: TextIO) -> None:
    """Write plain values as people write them: short lists on one line, and a text of several lines as a block."""

    def styled(part: Any) -> Any:
        if isinstance(part, dict):
            return {_with_line_breaks_escaped(name): styled(item) for name, item in part.items()}
        if isinstance(part, list):
            items = CommentedSeq(map(styled, part))
            if not any(isinstance(item, dict | list) for item in part) and len(str(part)) < 80:
                items.fa.set_flow_style()
            return items
        is_block = isinstance(part, str) and _BLOCK_TEXT.fullmatch(part)
        return LiteralScalarString(part) if is_block else _with_line_breaks_escaped(part)

    yaml = YAML()
    # Where ruamel.yaml wraps a line at several spaces, only one is read back.
    yaml.width = MAX_CHARACTERS
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(styled(value), file)


def _with_line_breaks_escaped(value: Any) -> Any:
    """ruamel.yaml would write Unicode's other line breaks as they are, and read them back as spaces."""
    has_one = isinstance(value, str) and re.search("[\x85\u2028\u2029]", value)
    return DoubleQuotedScalarString(value) if has_one else value


def escape_variables(value: Any) -> Any:
    """Escape each `${NAME}` in a stored declaration, so that a file which holds it is read back unchanged."""
    if isinstance(value, dict):
        return {key: escape_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_variables(item) for item in value]
    return re.sub(r"\$\{\w+\}", r"$\g<0>", value) if isinstance(value, str) else value


def locate(path: Path, lines: Mapping[Location, int], problems: Iterable[Problem]) -> list[str]:
    """Format problems as `path:line: message`, in the order of their lines."""

    def line(at: Location) -> int:
        return lines[at] if at in lines else line(at[:-1])

    def located(problem: Problem) -> str:
        if problem.line and problem.at[0] == "files":
            return str(replace(problem, at=("files", str(path.parent / str(problem.at[1])))))
        first_line = lines.get((*problem.at, _TEXT))
        if problem.line and first_line:
            return f"{path}:{first_line + problem.line - 1}: {replace(problem, line=None)}"
        return f"{path}:{line(problem.at)}: {problem}"

    return [located(problem) for problem in sorted(problems, key=lambda p: (line(p.at), str(p.at), p.line or 0))]


def _roots(path: Path) -> list[Node]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RowmillError(f"{path}: is larger than {MAX_FILE_BYTES:,} bytes")
        return [root for root in YAML(typ="safe", pure=True).compose_all(path.read_bytes()) if root.tag != _NULL]
    except OSError as error:
        raise RowmillError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        if error.problem is None:
            raise RowmillError(f"{path}:{error.context_mark.line + 1}: {error.context}") from None
        advice = next((f"; {text}" for sign, text in _ADVICE.items() if re.search(sign, error.problem)), "")
        if path.suffix.lower() == ".json" and "`" not in error.problem:
            advice = "; look for a missing comma or quote up to here, or a // comment, which JSON does not allow"
        # An open quote or bracket is noticed far from where it is.
        began = error.context_mark.line if error.context_mark else error.problem_mark.line
        within = "" if began == error.problem_mark.line else f" ({error.context} from line {began + 1})"
        raise RowmillError(f"{path}:{error.problem_mark.line + 1}: {error.problem}{within}{advice}") from None
    except (YAMLError, ValueError, OverflowError) as error:
        raise RowmillError(f"{path}: is not UTF-8 text in YAML or JSON: {str(error).splitlines()[0]}") from None
    except (AssertionError, KeyError):
        # This is how ruamel.yaml fails on a version that it does not know.
        raise RowmillError(f"{path}: a %YAML line should name the version 1.1 or 1.2") from None
    except RecursionError:
        raise RowmillError(f"{path}: nests deeper than {MAX_DEPTH}") from None


class ParsedDocument:
    """One document's value, the line of each field, and its problems. If `variables` is None, `${NAME}` is text."""

    def __init__(self, path: Path, root: Node, variables: Mapping[str, Any] | None) -> None:
        self._path = path
        self._variables = variables or {}
        self._constructor = YAML(typ="safe", pure=True).constructor
        self._nodes = self._characters = 0
        self._in_variable = variables is None
        self._records_lines = True
        self.lines: dict[Location, int] = {}
        self.problems: list[Problem] = []
        self.value = self._convert(root, (), 0)

    def _convert(self, node: Node, at: Location, depth: int) -> Any:
        # Aliases, merges and variables can make a small file endless or enormous.
        self._nodes += 1
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            raise RowmillError(f"{self._path}: nests deeper than {MAX_DEPTH} or holds more than {MAX_NODES:,} values")
        if self._records_lines:
            self.lines.setdefault(at, node.start_mark.line + 1)
            if getattr(node, "style", None) == "|":
                self.lines[(*at, _TEXT)] = node.start_mark.line + 2
        if not str(node.tag).startswith(_STANDARD):
            self.problems.append(Problem(at, f"{node.tag} is read as a YAML tag; put quotes around the value"))
        if isinstance(node, SequenceNode):
            return [self._convert(item, (*at, position), depth + 1) for position, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, at, depth)
        if node.tag == _NULL:
            return None
        if node.tag in _TYPED_SCALARS:
            return self._typed(node, at)
        return self._text(node.value, at) if self._in_variable else self._fill(self._text(node.value, at), at, depth)

    def _mapping(self, node: MappingNode, at: Location, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self.problems.append(Problem(at, "a value that starts with {{ needs quotes around it"))
            elif node.flow_style and value.tag == _NULL and not value.value:
                fault = f"{key.value!r} has no value; inside {{ }} a comma ends a value, unless it is in quotes"
                self.problems.append(Problem(at, fault))
            elif key.value == "<<" and not isinstance(value, ScalarNode):
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = (self._convert(parent, at, depth + 1) if isinstance(parent, MappingNode) else {}) | merged
            else:
                name = self._text(key.value, at)
                if self._records_lines:
                    self.lines[(*at, name)] = key.start_mark.line + 1
                if name in own:
                    self.problems.append(Problem((*at, name), "is given twice"))
                own[name] = self._convert(value, (*at, name), depth + 1)
        return merged | own

    def _typed(self, node: Node, at: Location) -> Any:
        """Convert a boolean or a number. `007`, `1.10` and `True` stay text until a field of that type reads them."""
        try:
            value = self._constructor.construct_non_recursive_object(node)
        except (ValueError, LookupError):
            return node.value
        if isinstance(value, float) and not math.isfinite(value):
            return node.value
        is_free_form = at[:2] in _FREE_FORM or (at[:2] == ("transform", "outputs") and "schema" in at)
        return value if is_free_form or str(value).lower() == node.value else node.value

    def _text(self, text: str, at: Location) -> str:
        self._count(text)
        # JSON escapes a character beyond U+FFFF as two halves, which YAML leaves apart.
        joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if "\0" in text or joined.count("\ufffd") > text.count("\ufffd"):
            self.problems.append(Problem(at, "holds a NUL character, or half of a \\u pair"))
        return joined

    def _count(self, text: str) -> str:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise RowmillError(f"{self._path}: grows to more than {MAX_CHARACTERS:,} characters")
        return text

    def _fill(self, text: str, at: Location, depth: int) -> Any:
        def replacement(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            value = "${" + name + "}" if escaped else self._variable(name, at)
            if isinstance(value, SequenceNode | MappingNode):
                self.problems.append(Problem(at, f"${{{name}}} is a list or a mapping, so it must stand alone"))
                return ""
            return self._text(value.value if isinstance(value, Node) else str(value), at)

        whole = _VARIABLE.fullmatch(text)
        if not whole or whole[1]:
            return _VARIABLE.sub(replacement, text)
        if not isinstance(value := self._variable(whole[2], at), Node):
            return value
        self._in_variable, self._records_lines = True, False
        value = self._convert(value, at, depth)
        self._in_variable, self._records_lines = False, True
        return value

    def _variable(self, name: str, at: Location) -> Any:
        value = self._variables.get(name)
        if value is not None and not (isinstance(value, Node) and value.tag == _NULL):
            return value
        if name in self._variables:
            hint = '; it is left empty in the file of variables, where an empty text is written ""'
        else:
            hint = suggest(name, self._variables) or f"; give it one with --vars FILE, or write $${{{name}}} for text"
        self.problems.append(Problem(at, f"${{{name}}} has no value{hint}"))
        return ""
