"""Checking that the libraries of the extra `ml` are installed."""

from importlib.util import find_spec

from registry.errors import RowmillError


def require_ml(purpose: str, *modules: str) -> None:
    """Raise RowmillError if any of these modules is missing. `purpose` names what needs them."""
    if any(find_spec(module) is None for module in modules):
        raise RowmillError(f"{purpose} needs the extra ml; install it with pip install 'rowmill[ml]'")


def require_training_libraries() -> None:
    require_ml(
        "a job that trains or runs a model", "numpy", "scipy", "sklearn", "skl2onnx", "onnx", "onnxruntime", "PIL"
    )


def require_distillation_libraries() -> None:
    require_ml("distillation", "numpy", "scipy", "sklearn")
