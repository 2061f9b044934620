-- name: has_rows
SELECT EXISTS (SELECT FROM {target} WHERE _generation IS NOT NULL);

-- name: remove_all
DELETE FROM {target} WHERE _generation IS NOT NULL;

-- name: forget_all_hashes
UPDATE {target} t SET _input_hash = NULL, _request_hash = NULL WHERE t._generation > 0;

-- name: forget_hashes_left_by_sql
-- A SQL enrichment replaces a model's values, and leaves its hashes.
{forget_all_hashes} AND t._input_hash IS NOT NULL AND t._generation IN (
    SELECT generation FROM rowmill.versions WHERE pipeline_id = %(id)s AND declaration -> 'transform' ->> 'type' = 'sql'
);

-- name: forget_hashes_of_corrected
-- A table that becomes the target again lacks the corrections made since. Its values would pass for newer edits.
{forget_all_hashes} AND EXISTS (SELECT FROM rowmill.corrections c WHERE c.pipeline_id = %(id)s AND {in_target});
