"""Named statements, and the pieces that modules export to each other."""

import pytest

from registry.db.statements import Statements


@pytest.fixture
def module(tmp_path):
    def write(name, text, uses=()):
        (tmp_path / f"{name}.sql").write_text(text)
        return Statements(str(tmp_path / f"{name}.py"), uses)

    return write


def test_an_exported_piece_is_expanded_with_its_own_modules_pieces_and_the_callers(module):
    lowest = module("lowest", "-- name: is_live\nlive;\n")
    middle = module("middle", "-- name: is_due\n-- A comment.\n{is_live} AND id = {id};\n", [lowest])
    top = module("top", "-- name: count\nSELECT {total} WHERE {is_due};\n\n-- name: total\ncount(*);\n", [middle])
    assert top("count", id="7") == "SELECT count(*) WHERE live AND id = 7"


def test_a_piece_needs_its_module_to_be_listed(module):
    middle = module("middle", "-- name: other\n1;\n", [module("lowest", "-- name: is_live\nlive;\n")])
    with pytest.raises(KeyError, match="is_live"):
        module("top", "-- name: count\nSELECT {is_live};\n", [middle])("count")


def test_a_callers_piece_stays_text(module):
    sql = module("only", "-- name: select\nSELECT {column}, %(id)s;\n\n-- name: secret\n1;\n")
    assert sql("select", column='"5% {secret}"') == 'SELECT "5%% {secret}", %(id)s'
    assert sql.script("select", column='"5%"') == 'SELECT "5%", %(id)s'
