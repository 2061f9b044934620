"""One module for each group of parsers.

A module has `EXAMPLES`, which are valid inputs, `WORDS` of its language, and `check(text, folder)`. That function
returns if the text is read correctly or refused with one of Rowmill's own errors, and raises anything else.
"""

NAMES = ("declarations", "sql", "placeholders", "replies", "files", "schedules")
