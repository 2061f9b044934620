"""Classes for writing declarations in Python, such as `Enrichment`, `Rollup`, `SqlPipeline` and `Job`.

Their arguments are the fields of a declaration. `rowmill.Client` takes their instances, and `rowmill apply` takes a
file that makes some. `declarations.pyi` lists the classes for editors and type checkers.
"""

from registry.errors import Invalid as Invalid
from registry.kinds import typed as _typed

globals().update(_typed.classes())
