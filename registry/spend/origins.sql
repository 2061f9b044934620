-- name: note_removed
INSERT INTO rowmill.removed_rows (pipeline, row_hash, result_hash)
SELECT DISTINCT ON (2) {pipeline}, {row_hash}, c.result_hash FROM c WHERE {is_deleted} ORDER BY 2
ON CONFLICT (pipeline, row_hash) DO UPDATE SET result_hash = excluded.result_hash, removed_at = now();

-- name: forget
DELETE FROM rowmill.removed_rows WHERE pipeline = %(pipeline)s AND row_hash = {row_hash};
