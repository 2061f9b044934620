-- name: create
INSERT INTO rowmill.progress (pipeline_id) VALUES (%(id)s);

-- name: note_rows
-- The window's counts are scaled down to make room for the new rows.
UPDATE rowmill.progress SET
    recent_rows = recent_rows * least(1, %(window)s::real / greatest(1, recent_rows + %(rows)s)) + %(rows)s,
    recent_failures = recent_failures * least(1, %(window)s::real / greatest(1, recent_rows + %(rows)s)) + %(failures)s,
    advanced_at = CASE WHEN %(advanced)s THEN now() ELSE advanced_at END,
    last_write_at = CASE WHEN %(wrote)s THEN now() ELSE last_write_at END,
    consecutive_failures = CASE WHEN %(wrote)s THEN 0 ELSE consecutive_failures END
WHERE pipeline_id = %(id)s
RETURNING recent_rows, recent_failures;

-- name: note_waiting
UPDATE rowmill.progress SET advanced_at = now() WHERE pipeline_id = %(id)s;

-- name: note_all_waiting
UPDATE rowmill.progress SET advanced_at = now() WHERE pipeline_id = ANY(ARRAY(
    SELECT pipeline_id FROM rowmill.progress WHERE pipeline_id = ANY(%(ids)s::integer[]) FOR NO KEY UPDATE SKIP LOCKED
));

-- name: note_drained_if
UPDATE rowmill.progress SET drained_at = now() WHERE pipeline_id = %(id)s AND ({condition});

-- name: note_refresh
UPDATE rowmill.progress SET consecutive_failures = 0, advanced_at = now(),
    drained_at = CASE WHEN %(has_more)s THEN drained_at ELSE now() END,
    last_write_at = CASE WHEN %(wrote)s THEN now() ELSE last_write_at END
WHERE pipeline_id = %(id)s;

-- name: note_run
UPDATE rowmill.progress SET
    last_write_at = CASE WHEN %(wrote)s THEN now() ELSE last_write_at END,
    drained_at = CASE WHEN %(succeeded)s THEN now() ELSE drained_at END,
    consecutive_failures = CASE WHEN %(succeeded)s THEN 0 WHEN %(failed)s THEN consecutive_failures + 1
                                ELSE consecutive_failures END,
    last_error = CASE WHEN %(failed)s THEN %(message)s ELSE last_error END,
    last_error_at = CASE WHEN %(failed)s THEN now() ELSE last_error_at END
WHERE pipeline_id = %(id)s;

-- name: note_error
UPDATE rowmill.progress SET last_error = %(error)s, last_error_at = now(),
    consecutive_failures = consecutive_failures + %(count)s
WHERE pipeline_id = %(id)s;

-- name: forget_failures
-- Exported for the statement that ends a pause.
UPDATE rowmill.progress SET recent_rows = 0, recent_failures = 0, consecutive_failures = 0 WHERE pipeline_id = %(id)s;

-- name: expire_errors
UPDATE rowmill.progress SET last_error = NULL, last_error_at = NULL WHERE last_error_at < now() - %(age)s;

-- name: replace_error
UPDATE rowmill.progress SET last_error = %(text)s WHERE pipeline_id = %(id)s AND last_error <> %(text)s;
