"""The apostrophe that keeps a spreadsheet from running a text in a CSV file as a formula.

A text that already has apostrophes before such a start gets one more, so removing one always restores the text. The
patterns mean the same to Python, PostgreSQL and pyarrow.
"""

_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_START = f"([{_SPACE}]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"

NEEDS_APOSTROPHE = f"^'*{_START}"
HAS_APOSTROPHE = f"^'+{_START}"
# The exception to both.
NUMBER = "^'*-?[0-9]+([.,][0-9]+)?$"
