"""Fuzzes the parsers that Rowmill has of its own, with changed copies of valid inputs. It needs no server."""
