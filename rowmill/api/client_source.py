"""Generating the client's methods and models from the operations. `make client` runs this module."""

import inspect
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import Struct, structs

from rowmill.gateway.routes import ROUTES
from rowmill.gateway.signatures import DECLARATION_PARAMETER, DECLARATIONS, REQUIRED, Argument, Signature, signature_of

_NOTICE = "Written by `make client`; do not edit."
# The client takes typed declarations too, where the API takes their JSON.
_WIDER_TYPES = {DECLARATION_PARAMETER: "Declaration", DECLARATIONS: "Sequence[Declaration]"}


class _Writer:
    def __init__(self) -> None:
        self._models: dict[str, tuple[type[Struct], str]] = {}

    def type_source(self, hint: Any, prefix: str = "") -> str:
        origin, parts = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return self.type_source(parts[0], prefix)
        if origin is Literal:
            return f"Literal[{', '.join(map(repr, parts))}]"
        if origin in (Union, UnionType):
            return " | ".join(self.type_source(part, prefix) for part in parts)
        if origin:
            return f"{origin.__name__}[{', '.join(self.type_source(part, prefix) for part in parts)}]"
        if isinstance(hint, type) and issubclass(hint, Struct):
            return prefix + self._model(hint)
        return "None" if hint is NoneType else str(hint.__name__)

    def _model(self, model: type[Struct]) -> str:
        name = model.__name__
        if name not in self._models:
            fields = "".join(f"    {field.name}: {self.type_source(field.type)}\n" for field in structs.fields(model))
            self._models[name] = model, f"class {name}(Struct, frozen=True):\n{fields}"
        if self._models[name][0] is not model:
            raise TypeError(f"two results are named {name}")
        return name

    def method(self, signature: Signature) -> Iterator[str]:
        route, result = signature.route, self.type_source(signature.result, "models.")

        def declared(argument: Argument) -> str:
            default = "" if argument.default is REQUIRED else f" = {argument.default!r}"
            type_ = _WIDER_TYPES.get(argument.name) or self.type_source(argument.type, "models.")
            return f"{argument.name}: {type_}{default}"

        required = [declared(argument) for argument in signature.arguments if argument.default is REQUIRED]
        optional = [declared(argument) for argument in signature.arguments if argument.default is not REQUIRED]
        parameters = ["self", *required, "*", *optional] if optional else ["self", *required]
        values = ", ".join(f'"{argument.name}": {argument.name}' for argument in signature.arguments)
        body = f', body="{signature.whole_body}"' if signature.whole_body else ""
        yield f"    def {route.name}({', '.join(parameters)}) -> {result}:"
        yield f'        """{textwrap.fill(signature.summary, 106, subsequent_indent=" " * 8)}"""'
        yield (
            f'        result: {result} = self.call("{route.method}", "{route.path_template}",'
            f" {{{values}}}, {result}{body})"
        )
        yield "        return result\n"

    def files(self) -> dict[str, str]:
        methods = "\n".join(line for route in ROUTES for line in self.method(signature_of(route)))
        cursors = {route.name: route.cursor for route in ROUTES if route.cursor}
        operations = f'''
            """One method for each operation. {_NOTICE}"""

            from collections.abc import Sequence
            from datetime import date, datetime
            from typing import Any, Literal

            from rowmill.client import models
            from rowmill.client.paging import PageCursor
            from rowmill.client.transport import ApiTransport, Declaration

            CURSORS = {cursors!r}

            class Operations(ApiTransport):
        '''
        models = f'''
            """What the operations return. {_NOTICE}"""

            from datetime import date, datetime
            from typing import Any, Literal

            from msgspec import Struct
        '''
        return {
            "operations.py": f"{inspect.cleandoc(operations).rstrip()}\n{methods}",
            "models.py": "\n".join([inspect.cleandoc(models).rstrip(), *(text for _, text in self._models.values())]),
        }


def sources() -> dict[str, str]:
    """Return the source of each generated file, by the file's name."""
    return _Writer().files()


if __name__ == "__main__":
    for name, source in sources().items():
        (Path(sys.argv[1]) / name).write_text(source)
