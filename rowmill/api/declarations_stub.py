"""Generating `rowmill/declarations.pyi`, which tells type checkers what the classes are. `make client` runs this."""

import sys
from keyword import iskeyword
from pathlib import Path

from registry.kinds import typed


def source() -> str:
    """Return the stub. A class is an alias of its model if it can be, so the stub repeats none of their fields."""
    models = typed.models()
    modules = sorted({model.__module__ for model, _ in models.values()})
    lines = ["# Written by `make client`; do not edit.", "from typing import Any, Literal", ""]
    lines += [f"import {module}" for module in modules]
    lines += ["from registry.errors import Invalid as Invalid", ""]
    for name, (model, implied) in models.items():
        base = f"{model.__module__}.{model.__name__}"
        fields = [f'{field}: Literal["{value}"] = ...' for field, value in implied.items()]
        fields += [
            f"{field.alias}_: Any = ..." for field in model.model_fields.values() if iskeyword(field.alias or "")
        ]
        lines += [f"class {name}({base}):", *(f"    {field}" for field in fields)] if fields else [f"{name} = {base}"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(source())
