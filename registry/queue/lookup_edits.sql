-- name: set_aside
-- Follows `taken_changes` in a scan's WITH. An edit is one transaction of the application. If the limit cuts `referring`
-- short, the sizes of the edits are not known, and all of them count as large.
, referring AS MATERIALIZED (SELECT * FROM ({referring}) r LIMIT {most_at_once}),
large_edits AS MATERIALIZED (
    SELECT edit FROM (
        SELECT edit, 1 AS source_rows, 0 AS changes FROM referring
        UNION ALL SELECT edit, 0, 1 FROM taken WHERE via >= {first_via}
    ) counted
    GROUP BY edit
    HAVING sum(source_rows) > 0 AND greatest(sum(source_rows), sum(changes)) > {most_live}
        OR (SELECT count(*) FROM referring) = {most_at_once}
), set_aside AS (
    INSERT INTO rowmill.lookup_edits (pipeline_id, digest, via, image)
    SELECT {id}, md5(via || (image - 'digest')::text)::uuid, via, image - 'digest'
    FROM taken, LATERAL (VALUES (before), (after)) AS side (image)
    WHERE via >= {first_via} AND image IS NOT NULL AND before IS DISTINCT FROM after
      AND (edit IN (SELECT edit FROM large_edits)) IS TRUE
    ON CONFLICT DO NOTHING
);

-- name: small_edits
SELECT id, image, image, logged_at FROM referring WHERE edit NOT IN (SELECT edit FROM large_edits);

-- name: current_pass
-- The keys of the current pass, in the shape of logged changes.
(SELECT 0 AS id, via, NULL::jsonb AS before, image AS after, now() AS logged_at
 FROM rowmill.lookup_edits WHERE pipeline_id = {id} AND is_started) edits;

-- name: begin_pass
-- A pass that has been sent back to its start keeps its keys.
UPDATE rowmill.lookup_edits SET is_started = true
WHERE ctid = ANY(ARRAY(SELECT ctid FROM rowmill.lookup_edits WHERE pipeline_id = %(id)s AND NOT is_started LIMIT %(keys)s))
  AND NOT EXISTS (SELECT FROM rowmill.lookup_edits WHERE pipeline_id = %(id)s AND is_started);

-- name: end_pass
DELETE FROM rowmill.lookup_edits WHERE pipeline_id = %(id)s AND is_started;

-- name: any_left
SELECT EXISTS (SELECT FROM rowmill.lookup_edits WHERE pipeline_id = %(id)s);

-- name: awaits_first_load
-- Exported: whether the backfill `b` is a lookup edit that must wait. It would otherwise pay for the rows of an
-- unfinished first load without that load's pause, batches and --max-usd.
(b.kind = 'lookup_edit' AND EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = b.pipeline_id AND kind = 'first_load' AND finished_at IS NULL
));

-- name: purge
DELETE FROM rowmill.lookup_edits WHERE pipeline_id = %(id)s;
