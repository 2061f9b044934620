"""Jobs: ordered steps that hand rows to each other.

`declaration` checks how the steps fit together, `decisions` says which step runs next, and `running` runs it. The step
types are in `steps`, one module each.
"""
