"""Reading declarations from files and folders, so that every problem can be given with its file and line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from glob import glob
from pathlib import Path
from typing import Any

from registry.errors import Invalid, InvalidDeclarations, Location, Problem, RowmillError
from registry.kinds.parsing import AnyDeclaration, parse_declaration
from registry.kinds.sql.declaration import MAX_SQL_CHARACTERS
from registry.languages.documents import ParsedDocument, locate, read_documents, read_variables
from registry.languages.documents import escape_variables as escape_variables

SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Draft:
    """A declaration, where it came from, and the generation that its author started from."""

    declaration: AnyDeclaration
    path: Path | None = None
    lines: Mapping[Location, int] = field(default_factory=dict)
    based_on: int | None = None

    def locate(self, problems: Iterable[Problem]) -> list[str]:
        if self.path is None:
            return [f"{self.declaration.name}: {problem}" for problem in problems]
        return locate(self.path, self.lines, problems)

    def as_written(self) -> dict[str, Any]:
        return self.declaration.as_written() | ({} if self.based_on is None else {"generation": self.based_on})


def complaint(faults: Sequence[tuple[Draft, Sequence[Problem]]]) -> InvalidDeclarations:
    lines = [line for draft, problems in faults for line in draft.locate(problems)]
    return InvalidDeclarations("\n".join(lines), {draft.declaration.name: problems for draft, problems in faults})


def draft_from(written: Any) -> Draft:
    """From a declaration as `show` gives it. Raises Invalid."""
    members = dict(written) if isinstance(written, dict) else written
    based_on = members.pop("generation", None) if isinstance(members, dict) else None
    problems = []
    if based_on is not None and type(based_on) is not int:
        problems.append(Problem(("generation",), "should be the whole number that `rowmill show` printed"))
    try:
        declaration = parse_declaration(members)
    except Invalid as invalid:
        problems += invalid.problems
    if problems:
        raise Invalid(problems)
    return Draft(declaration, based_on=based_on)


def read_drafts(paths: Sequence[Path], variables: Path | Mapping[str, Any] | None = None) -> list[Draft]:
    """Every declaration in these files and folders, or one error that holds every problem."""
    variables_file = variables if isinstance(variables, Path) else None
    variables = read_variables(variables) if isinstance(variables, Path) else variables or {}
    drafts: dict[str, Draft] = {}
    complaints: list[str] = []
    for path in _files(paths, leaving_out=variables_file):
        try:
            documents = read_documents(path, variables)
        except RowmillError as error:
            complaints.append(str(error))
            continue
        for document in documents:
            try:
                draft = _draft(path, document)
            except Invalid as invalid:
                complaints += locate(path, document.lines, invalid.problems)
                continue
            if (earlier := drafts.setdefault(draft.declaration.name, draft)) is not draft:
                complaints += draft.locate([Problem(("name",), f"is declared in {earlier.path} too")])
    if complaints:
        raise RowmillError("\n".join(complaints))
    if not drafts:
        raise RowmillError(f"no declaration found in {', '.join(map(str, paths))}; files end in {', '.join(SUFFIXES)}")
    return list(drafts.values())


def _draft(path: Path, document: ParsedDocument) -> Draft:
    problems = list(document.problems)
    try:
        draft = draft_from(_with_files(path.parent, document.value))
    except Invalid as invalid:
        # Where a value could not be read, whatever the model says of it is only an echo.
        unread = [problem.at for problem in problems]
        problems += [p for p in invalid.problems if not any(p.at[: len(at)] == at[: len(p.at)] for at in unread)]
    if problems:
        raise Invalid(problems)
    return replace(draft, path=path, lines=document.lines)


def _with_files(folder: Path, written: Any) -> Any:
    """A SQL pipeline's files become part of its declaration, so that the fleet needs none of them."""
    patterns = written.get("files") if isinstance(written, dict) else None
    if not isinstance(patterns, list | str):
        return written
    texts, problems = {}, []
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        inside = f"{pattern}/**/*.[sS][qQ][lL]" if (folder / pattern).is_dir() else pattern
        names = sorted(glob(inside, root_dir=folder, recursive=True))  # noqa: PTH207
        problems += [Problem(("files",), f"no file matches {pattern}")] * (not names)
        for name in names:
            try:
                with (folder / name).open(encoding="utf-8-sig") as file:
                    texts[name] = file.read(MAX_SQL_CHARACTERS + 1)
            except (OSError, UnicodeError) as error:
                problems.append(Problem(("files",), f"{name}: {getattr(error, 'strerror', 'is not UTF-8 text')}"))
    if problems:
        raise Invalid(problems)
    return written | {"files": texts}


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
