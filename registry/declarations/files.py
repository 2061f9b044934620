"""Reading declarations from YAML and JSON files, so that every problem can be given with its file and line."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from registry.declarations.model import Declaration
from registry.errors import Invalid, Location, Problem, RowmillError, suggest

SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 100_000

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_TYPED_SCALARS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}


@dataclass(frozen=True)
class Draft:
    """A declaration, where it came from, and the generation that its author started from."""

    declaration: Declaration
    path: Path | None = None
    lines: Mapping[Location, int] = field(default_factory=dict)
    based_on: int | None = None

    def locate(self, problems: Iterable[Problem]) -> list[str]:
        if self.path is None:
            return [f"{self.declaration.name}: {problem}" for problem in problems]
        return _locate(self.path, self.lines, problems)


def read_drafts(paths: Sequence[Path], variables: Path | Mapping[str, Any] | None = None) -> list[Draft]:
    """Every declaration in these files and folders, or one error that holds every problem."""
    variables_file = variables if isinstance(variables, Path) else None
    variables = _read_variables(variables) if isinstance(variables, Path) else variables or {}
    drafts: dict[str, Draft] = {}
    complaints: list[str] = []
    for path in _files(paths, leaving_out=variables_file):
        try:
            documents = _documents(path, variables)
        except RowmillError as error:
            complaints.append(str(error))
            continue
        for document in documents:
            try:
                draft = document.draft()
            except Invalid as invalid:
                complaints += _locate(path, document.lines, invalid.problems)
                continue
            if (earlier := drafts.setdefault(draft.declaration.name, draft)) is not draft:
                complaints += draft.locate([Problem(("name",), f"is declared in {earlier.path} too")])
    if complaints:
        raise RowmillError("\n".join(complaints))
    if not drafts:
        raise RowmillError(f"no declaration found in {', '.join(map(str, paths))}; files end in {', '.join(SUFFIXES)}")
    return list(drafts.values())


def escape_variables(value: Any) -> Any:
    """A stored declaration as a file must spell it, to be read back the same."""
    if isinstance(value, dict):
        return {key: escape_variables(member) for key, member in value.items()}
    if isinstance(value, list):
        return [escape_variables(item) for item in value]
    return re.sub(r"\$\{\w+\}", r"$\g<0>", value) if isinstance(value, str) else value


def _files(paths: Sequence[Path], leaving_out: Path | None) -> Iterator[Path]:
    seen = {leaving_out.resolve()} if leaving_out else set()
    for path in paths:
        inside = (
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in file.relative_to(path).parts)
        )
        for file in inside if path.is_dir() else [path]:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                yield file


def _locate(path: Path, lines: Mapping[Location, int], problems: Iterable[Problem]) -> list[str]:
    def line(at: Location) -> int:
        return lines[at] if at in lines else line(at[:-1])

    return [f"{path}:{line(problem.at)}: {problem}" for problem in sorted(problems, key=lambda p: line(p.at))]


class _Document:
    """One YAML document as plain values, with variables filled in and the line of each member."""

    def __init__(self, path: Path, yaml: YAML, root: Node, variables: Mapping[str, Any]) -> None:
        self._path = path
        self._yaml = yaml
        self._variables = variables
        self.lines: dict[Location, int] = {(): root.start_mark.line + 1}
        self.problems: list[Problem] = []
        self.value = self._convert(root, ())

    def draft(self) -> Draft:
        if self.problems:
            raise Invalid(self.problems)
        based_on = self.value.pop("generation", None) if isinstance(self.value, dict) else None
        if not isinstance(based_on, int | None):
            raise Invalid([Problem(("generation",), "should be the whole number that `rowmill show` printed")])
        return Draft(Declaration.parse(self.value), self._path, self.lines, based_on)

    def _convert(self, node: Node, at: Location) -> Any:
        # Aliases can make a small file endless or enormous.
        if len(at) > MAX_DEPTH or len(self.lines) > MAX_NODES:
            raise RecursionError
        self.lines.setdefault(at, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self._convert(item, (*at, position)) for position, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, at)
        if node.tag in _TYPED_SCALARS:
            return self._yaml.constructor.construct_object(node)
        return self._fill(node.value, at)

    def _mapping(self, node: MappingNode, at: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self.problems.append(Problem(at, "a value that starts with {{ needs quotes around it"))
            elif key.value == "<<":
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = (self._convert(parent, at) if isinstance(parent, MappingNode) else {}) | merged
            else:
                self.lines[(*at, key.value)] = key.start_mark.line + 1
                if key.value in own:
                    self.problems.append(Problem((*at, key.value), "is given twice"))
                own[key.value] = self._convert(value, (*at, key.value))
        return merged | own

    def _fill(self, text: str, at: Location) -> Any:
        def value_of(found: re.Match[str]) -> Any:
            escaped, name = found.groups()
            if escaped:
                return "${" + name + "}"
            if name not in self._variables:
                hint = suggest(name, self._variables) or "; give it one with --vars FILE"
                self.problems.append(Problem(at, f"${{{name}}} has no value{hint}"))
            return self._variables.get(name, "")

        if "\0" in text:
            self.problems.append(Problem(at, "holds a NUL character"))
        whole = _VARIABLE.fullmatch(text)
        return value_of(whole) if whole else _VARIABLE.sub(lambda found: str(value_of(found)), text)


def _documents(path: Path, variables: Mapping[str, Any]) -> list[_Document]:
    yaml = YAML(typ="safe", pure=True)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RowmillError(f"{path}: is larger than {MAX_FILE_BYTES:,} bytes")
        roots = list(yaml.compose_all(path.read_bytes()))
        documents = [_Document(path, yaml, root, variables) for root in roots]
    except OSError as error:
        raise RowmillError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        raise RowmillError(f"{path}:{error.problem_mark.line + 1}: {error.problem}") from None
    except (YAMLError, ValueError) as error:
        raise RowmillError(f"{path}: is not UTF-8 text in YAML or JSON: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise RowmillError(f"{path}: nests deeper than {MAX_DEPTH} or holds more than {MAX_NODES:,} values") from None
    return [document for document in documents if document.value is not None]


def _read_variables(path: Path) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for document in _documents(path, {}):
        if not isinstance(document.value, dict):
            document.problems.append(Problem((), "should be YAML or JSON that maps names to values, as in NAME: value"))
        if document.problems:
            raise RowmillError("\n".join(_locate(path, document.lines, document.problems)))
        variables |= document.value
    return variables
