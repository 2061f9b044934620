-- name: start
INSERT INTO rowmill.target_checks (pipeline_id) VALUES (%(id)s) ON CONFLICT DO NOTHING;

-- name: stop
WITH forgotten AS (DELETE FROM rowmill.target_checksums WHERE pipeline_id = %(id)s)
DELETE FROM rowmill.target_checks WHERE pipeline_id = %(id)s;

-- name: request
UPDATE rowmill.target_checks SET check_at = clock_timestamp() WHERE pipeline_id = %(id)s;

-- name: request_for_changed
-- Reads only the catalog and the statistics, so a migration of a target cannot block it.
WITH RECURSIVE tree AS (
    SELECT p.id, to_regclass(p.target)::oid AS table_id
    FROM rowmill.target_checks c JOIN rowmill.pipelines p ON p.id = c.pipeline_id WHERE c.check_at IS NULL AND p.active
    UNION ALL
    SELECT tree.id, i.inhrelid FROM tree JOIN pg_inherits i ON i.inhparent = tree.table_id
), counted AS (
    SELECT id, sum(pg_stat_get_tuples_deleted(table_id) + pg_stat_get_tuples_updated(table_id)) AS changed_rows
    FROM tree GROUP BY id
)
UPDATE rowmill.target_checks c SET check_at = greatest(clock_timestamp(), rest_until), changed_rows = counted.changed_rows
FROM counted
WHERE c.pipeline_id = counted.id AND c.check_at IS NULL AND coalesce(c.changed_rows, 0) <> counted.changed_rows;

-- name: due
-- Returns a row if a check is due. The row says whether a first load or a reconciliation is under way, whose remaining
-- rows would all look missing.
SELECT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND kind <> 'requested')
FROM rowmill.target_checks WHERE pipeline_id = %(id)s AND check_at <= now();

-- name: postpone
UPDATE rowmill.target_checks SET check_at = clock_timestamp() + interval '0.5 s' WHERE pipeline_id = %(id)s;

-- name: done
-- A request that arrived during the check is kept. Checks that nobody waits for take at most a tenth of the time.
UPDATE rowmill.target_checks SET checked_at = now(), check_at = CASE WHEN check_at > now() THEN check_at END,
    rest_until = clock_timestamp() + 9 * (clock_timestamp() - now())
WHERE pipeline_id = %(id)s;

-- name: checksum
SELECT coalesce(sum(hashtextextended(ROW({columns})::text, 0)), 0) FROM {target} t;

-- name: matches_checksum
SELECT checksum = ({checksum}) FROM rowmill.target_checksums WHERE pipeline_id = %(id)s;

-- name: store_checksum
INSERT INTO rowmill.target_checksums VALUES (%(id)s, ({checksum}))
ON CONFLICT (pipeline_id) DO UPDATE SET checksum = excluded.checksum;
