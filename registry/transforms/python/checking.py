"""Checking a function's name and parameters by reading its module, without running any of it.

Importing may take long or have effects, and belongs on the workers. What reading cannot decide is left to them.
"""

import ast
import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from registry.errors import RowmillError, suggest
from registry.transforms.python.loading import foreign_function, is_listed, search_path

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def require_listed(reference: str, packages: Sequence[str]) -> None:
    """Raise RowmillError unless the function's module is in one of the packages."""
    module = reference.partition(":")[0]
    if not is_listed(module, packages):
        top = module.partition(".")[0]
        hint = suggest(top, packages) or f'; add "{top}" to it in rowmill.toml'
        raise RowmillError(f"the setting python_packages does not list the package of {module}{hint}")


def is_installed(reference: str) -> bool:
    """Whether this process can find the function's top-level package."""
    return _find_top_level(reference.partition(":")[0].partition(".")[0]) is not None


def check(reference: str, packages: Sequence[str], arguments: Collection[str] | None) -> None:
    """Raise RowmillError if the function does not exist, or does not take these keyword arguments, if given."""
    require_listed(reference, packages)
    module, _, name = reference.partition(":")
    spec = _find(module)
    if spec is None or not (spec.origin or "").endswith(".py"):
        return
    statements = list(_top_level(_parse(Path(spec.origin or ""))))
    bindings = {bound: statement for statement in statements for bound in _names_bound_by(statement)}
    binding = bindings.get(name)
    if binding is None and not {"*", "__getattr__"} & bindings.keys():
        functions = [bound for bound, statement in bindings.items() if isinstance(statement, _Definition)]
        hint = suggest(name, functions) or (f"; it has {', '.join(functions[:10])}" if functions else "")
        raise RowmillError(f"{module} has no function {name}{hint}")
    if isinstance(binding, ast.ImportFrom) and not binding.level and not is_listed(binding.module or "", packages):
        raise RowmillError(foreign_function(name, binding.module or ""))
    if isinstance(binding, _Definition) and not binding.decorator_list and arguments is not None:
        check_arguments(name, _signature(binding), arguments)


def check_arguments(name: str, signature: inspect.Signature, arguments: Collection[str]) -> None:
    """Raise RowmillError if a function with this signature cannot be called with these keyword arguments."""
    try:
        signature.bind(**dict.fromkeys(arguments))
    except TypeError as error:
        takes, given = ", ".join(signature.parameters), ", ".join(arguments) or "none"
        raise RowmillError(f"{name}({takes}) does not fit the inputs, which are {given}: {error}") from None


def _find_top_level(name: str) -> ModuleSpec | None:
    # An editable installation has a finder of its own.
    specs = (finder.find_spec(name, None) for finder in sys.meta_path)
    return next(filter(None, specs), None) or PathFinder.find_spec(name, search_path())


def _find(module: str) -> ModuleSpec | None:
    """Return None if the top-level package is not here. The workers may have it all the same."""
    parent, *rest = module.split(".")
    spec = _find_top_level(parent)
    for name in rest:
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
        # Without its parents in the name, the search needs none of them to be imported.
        if (spec := PathFinder.find_spec(name, folders)) is None:
            hint = suggest(name, [found.name for found in pkgutil.iter_modules(folders)])
            raise RowmillError(f"{parent} has no module {name}{hint}")
        parent += f".{name}"
    return spec


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise RowmillError(f"{path}, line {error.lineno}: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise RowmillError(f"{path} cannot be read: {error}") from None


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that run when the module is imported, and every `global` statement."""
    for child in ast.iter_child_nodes(node):
        yield child
        if isinstance(child, _Definition | ast.ClassDef):
            yield from (inner for inner in ast.walk(child) if isinstance(inner, ast.Global))
        else:
            yield from _top_level(child)


def _names_bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.ImportFrom():
            return [alias.asname or alias.name for alias in node.names]
        case ast.Name(ctx=ast.Store()):
            return [node.id]
        case ast.Global():
            return node.names
    return []


def _signature(definition: _Definition) -> inspect.Signature:
    declared, parameter = definition.args, inspect.Parameter
    positional = [*declared.posonlyargs, *declared.args]
    first_optional = len(positional) - len(declared.defaults)
    parameters = [
        parameter(
            argument.arg,
            parameter.POSITIONAL_ONLY if argument in declared.posonlyargs else parameter.POSITIONAL_OR_KEYWORD,
            default=None if position >= first_optional else parameter.empty,
        )
        for position, argument in enumerate(positional)
    ]
    parameters += [
        parameter(argument.arg, parameter.KEYWORD_ONLY, default=None if default else parameter.empty)
        for argument, default in zip(declared.kwonlyargs, declared.kw_defaults, strict=True)
    ]
    if declared.kwarg:
        parameters.append(parameter(declared.kwarg.arg, parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)
