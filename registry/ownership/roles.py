"""Conditions on PostgreSQL's roles, as pieces for the statements that decide who owns and reads what."""

from registry.db.statements import Statements

sql = Statements(__file__)

PIECES = {
    name: sql.script(name)
    for name in ("application_owners", "reads_every_row", "can_hand_over", "is_left_with_the_fleet")
}
