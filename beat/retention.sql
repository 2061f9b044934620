-- name: expire
DELETE FROM rowmill.{table} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.{table} WHERE {time} < now() - %(age)s AND {also} LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));
