"""Real texts with labels, for the simulator to answer with. None of them is kept in the project."""

import ast
import csv
import re
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("numpy", "scipy", "sklearn", "sqlalchemy", "huggingface_hub")
_LEAST_CHARACTERS, _MOST_CHARACTERS = 200, 700
_PACKAGE_NAMES = re.compile(r"numpy|\bnp\b|scipy|sklearn|scikit.learn|sqlalchemy|hugging.?face(_hub)?", re.IGNORECASE)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def banking77(folder):
    """Each question with its intent. The data set is by Casanueva et al. (2020), under CC BY 4.0."""
    files = (folder / name for name in ("train.csv", "test.csv"))
    return [
        (row["text"], row["category"]) for file in files for row in csv.DictReader(file.read_text().splitlines(True))
    ]


def docstrings():
    """The longer docstrings of some installed packages, each with its package, whose name is taken out of the text."""
    packages = {}
    for package in PACKAGES:
        for path in sorted(Path(find_spec(package).origin).parent.rglob("*.py")):
            if "tests" in path.parts:
                continue
            for node in ast.walk(ast.parse(path.read_bytes())):
                text = " ".join((ast.get_docstring(node) or "").split()) if isinstance(node, _DOCUMENTED) else ""
                if len(text) >= _LEAST_CHARACTERS:
                    packages.setdefault(_PACKAGE_NAMES.sub("lib", text)[:_MOST_CHARACTERS], package)
    return list(packages.items())
