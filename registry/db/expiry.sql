-- name: delete
DELETE FROM rowmill.{table} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.{table} old WHERE {time} < now() - %(age)s AND ({condition})
    LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));
