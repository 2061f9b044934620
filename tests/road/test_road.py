"""The ordinary way of a row."""


def test_existing_rows_are_loaded_and_changes_follow(fleet):
    pipe = fleet.pipe(300).run()
    pipe.assert_exact()
    assert pipe.calls == 300

    pipe.insert(5)
    pipe.sql("UPDATE {source} SET body = 'edited ' || id WHERE id <= 3")
    pipe.sql("DELETE FROM {source} WHERE id BETWEEN 10 AND 19")
    pipe.wait().assert_exact()
    assert pipe.calls == 308
    assert pipe.status.progress.state == "up_to_date"
