"""The proxy and the certificate authorities that the environment names, and what to say when they are at fault."""

import re

_CERTIFICATE_PROBLEMS = {
    r"not valid for name|NotValidForName|(?:hostname|IP address) mismatch": "its certificate is for another host name",
    r"certificate (?:has )?expired|certificate: Expired": "its certificate has expired",
    r"invalid peer certificate|CERTIFICATE_VERIFY_FAILED": (
        "its certificate is not trusted; set SSL_CERT_FILE to a file that includes the issuer's certificate"
    ),
}
PROXY_REFUSAL = "the proxy wants a valid user name and password (HTTP 407); put them in HTTPS_PROXY or HTTP_PROXY"
_PROXY_PROBLEM = r"proxy authorization required|^407 "


def proxy_for(scheme: str, host: str) -> str | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names for a host, unless NO_PROXY excludes it."""
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def setup_problem(error_text: str) -> str | None:
    """Explain a failed connection that only an operator can mend, given the words of pyreqwest or httpx.

    The explanation repeats none of those words, because they may include an address with a secret in it.
    """
    for pattern, problem in (*_CERTIFICATE_PROBLEMS.items(), (_PROXY_PROBLEM, PROXY_REFUSAL)):
        if re.search(pattern, error_text, re.IGNORECASE):
            return problem
    return None
