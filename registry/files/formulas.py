"""The apostrophe that keeps a spreadsheet from running a text in a CSV file as a formula.

An export adds one, also to a text that already has apostrophes before such a start, and a load removes one. But in
`'-' means none` the apostrophe opens a quotation, and a load must keep it. So where a later apostrophe may close a
quotation, an export adds two and a load removes two. The patterns mean the same to Python, PostgreSQL and pyarrow.
"""

_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_START = f"([{_SPACE}]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"

NEEDS_APOSTROPHE = f"^'*{_START}"
HAS_APOSTROPHE = f"^'+{_START}"
# The exception to both.
NUMBER = "^'*-?[0-9]+([.,][0-9]+)?$"
# An apostrophe that neither starts the text nor comes before a letter, as the one in `it's` does.
CLOSING_APOSTROPHE = "[^']'+([^'A-Za-z]|$)"
