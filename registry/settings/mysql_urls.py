"""The options in the URL of a MySQL or MariaDB connection. Each one is honoured or refused, and none is dropped."""

from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from registry.errors import suggest

if TYPE_CHECKING:
    from ssl import SSLContext

_TLS_SETTINGS = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher")
_OPTIONS = ("ssl_mode", *_TLS_SETTINGS, "unix_socket", "connect_timeout", "charset")
_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_MAX_CONNECT_SECONDS = 3600


def parse_options(url: str) -> dict[str, str]:
    """Return the options under normalized names, always with `ssl_mode`. Raises ValueError, which quotes no value."""
    parts, options = urlsplit(url), dict[str, str]()
    if "#" in url:
        raise ValueError("has a #, and all that follows it would be ignored; write it as %23")
    for written, value in parse_qsl(parts.query, keep_blank_values=True):
        name = written.lower().replace("-", "_").replace("sslmode", "ssl_mode")
        if name not in _OPTIONS:
            known = suggest(name, _OPTIONS) or f"; the options are {', '.join(_OPTIONS)}"
            raise ValueError(f"has the option {written!r}, which Rowmill does not support{known}")
        if name in options or not value:
            raise ValueError(f"should give the option {written} one value")
        options[name] = value

    if options.get("charset", "utf8mb4").lower() != "utf8mb4":
        raise ValueError("may only have the charset utf8mb4, to which the server converts every column")
    seconds = options.get("connect_timeout", "1")
    if not (seconds.isdecimal() and 1 <= int(seconds) <= _MAX_CONNECT_SECONDS):
        raise ValueError(f"should have a connect_timeout of 1 to {_MAX_CONNECT_SECONDS} seconds")
    if "ssl_key" in options and "ssl_cert" not in options:
        raise ValueError("has an ssl_key, which needs an ssl_cert")
    return options | {"ssl_mode": _mode(options)}


def _mode(options: dict[str, str]) -> str:
    settings = [name for name in _TLS_SETTINGS if name in options]
    has_authority = "ssl_ca" in options or "ssl_capath" in options
    if "ssl_mode" not in options:
        if has_authority:
            return "verify_identity"
        return "required" if settings else "preferred"
    mode = options["ssl_mode"].lower().replace("-", "_")
    if mode not in _MODES:
        raise ValueError(f"should have an ssl-mode of {', '.join(_MODES).upper()}")
    if settings and mode in ("disabled", "preferred"):
        raise ValueError(f"has {settings[0]}, which needs an ssl-mode of REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
    return "verify_ca" if mode == "required" and has_authority else mode


def driver_options(url: str) -> dict[str, Any]:
    """Translate the URL's options to arguments of `pymysql.connect`. Raises ValueError."""
    options, arguments = parse_options(url), dict[str, Any]()
    if "unix_socket" in options:
        arguments["unix_socket"] = options["unix_socket"]
    if "connect_timeout" in options:
        arguments["connect_timeout"] = int(options["connect_timeout"])
    # Without either argument, PyMySQL uses TLS if the server offers it. With `ssl`, it refuses a server that does not.
    if options["ssl_mode"] == "disabled":
        arguments["ssl_disabled"] = True
    elif options["ssl_mode"] != "preferred":
        arguments["ssl"] = _tls_context(options)
    return arguments


def _tls_context(options: dict[str, str]) -> "SSLContext":
    import ssl

    in_use = "ssl_ca"
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"), capath=options.get("ssl_capath"))
        if "ssl_cert" in options:
            in_use = "ssl_cert or ssl_key"
            # With no password given, OpenSSL would prompt on the terminal to unlock an encrypted key.
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), password="")
        if "ssl_cipher" in options:
            in_use = "ssl_cipher"
            context.set_ciphers(options["ssl_cipher"])
    except OSError as error:
        raise ValueError(f"its {in_use} cannot be used: {error.strerror or error}") from None
    # The certificates that MySQL makes for itself do not pass the strict checks of Python 3.13.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = options["ssl_mode"] == "verify_identity"
    if options["ssl_mode"] == "required":
        context.verify_mode = ssl.CERT_NONE
    return context
