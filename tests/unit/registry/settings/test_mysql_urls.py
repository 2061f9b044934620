"""An option of a MySQL URL that Rowmill cannot honour is refused by its name."""

import pytest

from registry.errors import Invalid
from registry.settings.model import Settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ssl-mod=REQUIRED", "'ssl-mod', which Rowmill does not support; did you mean 'ssl_mode'"),
        ("useSSL=true", "'useSSL', which Rowmill does not support"),
        ("ssl-mode=verify-full", "ssl-mode of DISABLED, PREFERRED"),
        ("ssl-mode=DISABLED&ssl_ca=ca.pem", "has ssl_ca, which needs an ssl-mode of REQUIRED"),
        ("ssl-mode=REQUIRED&ssl_mode=DISABLED", "ssl_mode one value"),
        ("ssl_ca=", "ssl_ca one value"),
        ("ssl_key=key.pem", "needs an ssl_cert"),
        ("charset=latin1", "charset utf8mb4"),
        ("connect_timeout=soon", "connect_timeout of 1 to"),
        ("unix_socket=a#b&ssl-mode=REQUIRED", "write it as %23"),
    ],
)
def test_the_option_is_named_and_the_password_is_not(options, message):
    with pytest.raises(Invalid, match=message) as caught:
        Settings.parse({"connections": {"shop": {"url": f"mysql://reader:secret@127.0.0.1/shop?{options}"}}})
    assert "secret" not in str(caught.value)
