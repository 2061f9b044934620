"""The demo page: one HTML file that holds a model and the libraries that run it, and loads nothing else."""

import gzip
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from html import escape
from pathlib import Path
from string import Template

import msgspec

_SOURCES, _VENDOR = Path(__file__).with_name("demo-page"), Path(__file__).with_name("vendor")
# They are joined into one module, in this order.
_SCRIPTS = ("runtime.js", "images.js", "features.js", "form.js")
_RUNTIME, _TOKENIZERS = ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"), "tokenizers.min.mjs"


def page(description: object, files: Mapping[str, bytes]) -> bytes:
    """Return the page. `description` is all that may hold users' text. Rowmill has chosen the names of `files`."""
    libraries = [*_RUNTIME, _TOKENIZERS] if any(name.startswith("tokenizer") for name in files) else _RUNTIME
    packed = {name: (_VENDOR / f"{name}.gz").read_bytes() for name in libraries}
    packed |= {name: gzip.compress(data, 1, mtime=0) for name, data in files.items()}
    script, style = "\n".join(map(_source, _SCRIPTS)), _source("page.css")
    policy = (
        f"default-src 'none'; script-src {_allowed(script)} blob: 'wasm-unsafe-eval'; style-src {_allowed(style)};"
        " base-uri 'none'; form-action 'none'"
    )
    html = Template(_source("page.html")).substitute(
        policy=policy,
        style=style,
        script=script,
        licences=escape((_VENDOR / "LICENSES.txt").read_text("utf-8")),
        # Only `<` can end the element that holds the JSON, or begin a comment in it.
        description=msgspec.json.encode(description).decode().replace("<", "\\u003c"),
        files="\n".join(
            f'<script type="application/gzip" id="file-{name}">{b64encode(data).decode()}</script>'
            for name, data in packed.items()
        ),
    )
    return html.encode()


def _source(name: str) -> str:
    return (_SOURCES / name).read_text("utf-8")


def _allowed(inline: str) -> str:
    return f"'sha256-{b64encode(sha256(inline.encode()).digest()).decode()}'"
