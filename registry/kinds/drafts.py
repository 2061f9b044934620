"""Reading declarations from files and folders, so that each problem can be reported with its file and line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from registry.errors import Invalid, InvalidDeclarations, Location, Problem, RowmillError
from registry.kinds import registered
from registry.kinds.kind import AnyDeclaration, Kind
from registry.languages.documents import ParsedDocument, locate, read_documents, read_variables
from registry.languages.documents import escape_variables as escape_variables
from registry.state.shown import Shown

SUFFIXES = (".yaml", ".yml", ".json")
# A file with such a name holds what `rowmill schema` prints, and is no declaration.
SCHEMA_SUFFIX = ".schema.json"


@dataclass(frozen=True)
class Draft:
    """A declaration, the file that it came from, and the generation that its author started from."""

    declaration: AnyDeclaration
    path: Path | None = None
    lines: Mapping[Location, int] = field(default_factory=dict)
    based_on: int | None = None
    # Deploying it is refused if the pipeline has changed since its user looked.
    shown: Shown = field(default_factory=Shown)

    @property
    def kind(self) -> Kind[Any]:
        return registered.load(self.declaration.kind)

    def locate(self, problems: Iterable[Problem]) -> list[str]:
        """Return one line for each problem, which starts with its file and line, or else the pipeline's name."""
        if self.path is None:
            return [f"{self.declaration.name}: {problem}" for problem in problems]
        return locate(self.path, self.lines, problems)

    def as_written(self) -> dict[str, Any]:
        return self.declaration.as_written() | ({} if self.based_on is None else {"generation": self.based_on})


def invalid_drafts(faults: Sequence[tuple[Draft, Sequence[Problem]]]) -> InvalidDeclarations:
    """Return one error that lists the problems of several drafts."""
    lines = [line for draft, problems in faults for line in draft.locate(problems)]
    return InvalidDeclarations("\n".join(lines), {draft.declaration.name: problems for draft, problems in faults})


def draft_from(written: Any) -> Draft:
    """Parse a declaration in the form that `show` returns. Raises Invalid."""
    fields = dict(written) if isinstance(written, dict) else written
    based_on = None
    if isinstance(fields, dict):
        based_on = fields.pop("generation", None)
        fields.pop("$schema", None)  # It is meant for editors.
    problems = []
    if based_on is not None and type(based_on) is not int:
        problems.append(Problem(("generation",), "should be the whole number that `rowmill show` printed"))
    try:
        declaration = registered.parse_declaration(fields)
    except Invalid as invalid:
        problems += invalid.problems
    if problems:
        raise Invalid(problems)
    return Draft(declaration, based_on=based_on)


def read_drafts(paths: Sequence[Path], variables: Path | Mapping[str, Any] | None = None) -> list[Draft]:
    """Read every declaration in these files and folders. One error reports all problems.

    A Python file is run, but only if it is named: a folder may hold scripts that declare nothing.
    """
    variables_file = variables if isinstance(variables, Path) else None
    variables = read_variables(variables) if isinstance(variables, Path) else variables or {}
    drafts: dict[str, Draft] = {}
    messages: list[str] = []
    for path in _files(paths, leaving_out=variables_file):
        try:
            read = _python_drafts(path) if path.suffix == ".py" else _document_drafts(path, variables, messages)
        except RowmillError as error:
            messages.append(str(error))
            continue
        for draft in read:
            if (earlier := drafts.setdefault(draft.declaration.name, draft)) is not draft:
                messages += draft.locate([Problem(("name",), f"is declared in {earlier.path} too")])
    if messages:
        raise RowmillError("\n".join(messages))
    if not drafts:
        raise RowmillError(
            f"no declaration found in {', '.join(map(str, paths))}; files end in {', '.join(SUFFIXES)},"
            " and a .py file must be named itself"
        )
    return list(drafts.values())


def _python_drafts(path: Path) -> list[Draft]:
    # Imported here, because it loads every kind and every type of step.
    from registry.kinds.python_files import read_declarations

    drafts = []
    for typed in read_declarations(path):
        written_in, lines = typed.origin
        try:
            drafts.append(replace(draft_from(typed.as_written()), path=written_in, lines=lines))
        except Invalid as invalid:
            raise RowmillError("\n".join(locate(written_in, lines, invalid.problems))) from None
    return drafts


def _document_drafts(path: Path, variables: Mapping[str, Any], messages: list[str]) -> list[Draft]:
    """Return the valid declarations of a YAML or JSON file, and add the problems of the others to `messages`."""
    drafts = []
    for document in read_documents(path, variables):
        try:
            drafts.append(_draft(path, document))
        except Invalid as invalid:
            messages += locate(path, document.lines, invalid.problems)
    return drafts


def _draft(path: Path, document: ParsedDocument) -> Draft:
    problems = list(document.problems)
    if line := document.lines.get(("transform", "prompt_file")):
        # The file's text becomes the prompt, so the prompt's problems are shown at the line that names the file.
        document.lines.setdefault(("transform", "prompt"), line)
    try:
        draft = draft_from(registered.kind_of(document.value).inline_files(path.parent, document.value))
    except Invalid as invalid:
        # A value that could not be read also fails validation, and that second problem would only repeat the first.
        unread = [problem.at for problem in problems]
        problems += [p for p in invalid.problems if not any(p.at[: len(at)] == at[: len(p.at)] for at in unread)]
    if problems:
        raise Invalid(problems)
    return replace(draft, path=path, lines=document.lines)


def _files(paths: Sequence[Path], leaving_out: Path | None) -> Iterator[Path]:
    seen = {leaving_out.resolve()} if leaving_out else set()
    for path in paths:
        inside = (
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in SUFFIXES
            and not file.name.endswith(SCHEMA_SUFFIX)
            and not any(part[0] == "." for part in file.relative_to(path).parts)
        )
        for file in inside if path.is_dir() else [path]:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                yield file
