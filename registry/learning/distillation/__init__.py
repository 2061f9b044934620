"""Distillation's student and statistics, with no database. docs/distillation-method.md derives the guarantee.

`shapes`, `bounds` and `audits` need no library of the extra `ml`. Run the other modules in a subprocess.
"""
