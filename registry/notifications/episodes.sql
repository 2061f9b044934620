-- name: try_lock
SELECT pg_try_advisory_xact_lock(hashtext('rowmill.episodes'));

-- name: every
-- A restored copy does not report the end of what its original has reported.
SELECT * FROM rowmill.episodes WHERE installation_id = (SELECT rowmill.installation_id());

-- name: remove
DELETE FROM rowmill.episodes
WHERE pipeline_id = ANY(%(ids)s::integer[]) OR installation_id <> (SELECT rowmill.installation_id());

-- name: add
INSERT INTO rowmill.episodes (pipeline_id, name, trouble, since, well_since, told_kinds, told, repeats, installation_id)
SELECT pipeline_id, name, trouble, since, well_since, told_kinds, told, repeats, (SELECT rowmill.installation_id())
FROM json_populate_recordset(NULL::rowmill.episodes, %(episodes)s::json);
