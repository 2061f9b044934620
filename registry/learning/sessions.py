"""Loading ONNX models into ONNX Runtime. This needs the extra `ml`."""

from typing import Any

from registry.errors import RowmillError


def load(model: str | bytes, what: str, threads: int = 0) -> Any:
    """Return a session for a model's path or contents. With `threads=0` it uses every core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Spinning threads would take the cores from the worker and from a database on the same machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        # ONNX Runtime's errors have no base class of their own.
        raise RowmillError(f"{what} cannot be loaded: {error}") from None
