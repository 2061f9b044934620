"""What other people do to a target is noticed. Deleted rows are written again, and their own rows are left alone."""

from tests.harness import until


def test_a_row_that_somebody_inserts_while_its_call_is_in_flight_is_not_overwritten(fleet):
    pipe = fleet.pipe().run()
    pipe.behave({"fault": "hold"})
    pipe.insert(2)
    until(lambda: pipe.calls == 2)
    pipe.sql("INSERT INTO {target} (id, echo) VALUES (2, 'by hand')")
    pipe.release()
    assert pipe.wait().written == {1: "row 1", 2: "by hand"}
    assert [(letter.key, "did not write" in letter.error) for letter in pipe.letters] == [(2, True)]
