-- name: in_source
SELECT EXISTS (SELECT FROM (SELECT %(grain)s::text AS grain) c, {source} s WHERE {in_source});

-- name: gone
-- The grains that have left a trace, and of which the source has no row.
SELECT {grain} FROM {target} t WHERE t._generation IS NOT NULL
UNION SELECT grain FROM rowmill.dead_letters WHERE pipeline_id = %(id)s
UNION SELECT grain FROM rowmill.corrections WHERE pipeline_id = %(id)s
EXCEPT SELECT grain FROM ({present}) present;

-- name: groups_that_lost_members
-- A call that had read the member may write its result after the scan, hence the margin.
SELECT g.grain FROM rowmill.groups g LEFT JOIN {target} t ON {grain} = g.grain
WHERE g.pipeline_id = %(id)s AND g.lost_member_at > coalesce(t._written_at, '-infinity') - interval '1 hour';

-- name: groups_of_logged_deletes
-- The groups of the member, or of every deleted row if the member is not known. A cursor logs a delete only later.
SELECT DISTINCT grain FROM (
    SELECT {group} AS grain FROM (
        SELECT before AS image, after IS NULL AS is_delete FROM rowmill.changes WHERE pipeline_id = %(id)s AND via = 0
        UNION ALL SELECT image, false FROM rowmill.seen WHERE pipeline_id = %(id)s
    ) images WHERE CASE WHEN %(member)s::text IS NULL THEN is_delete ELSE {member} = %(member)s END
) found WHERE grain IS NOT NULL;

-- name: without_lookup
-- A dead letter that has been tried since its row last changed quotes nothing older.
SELECT {source_grain} FROM {rows} s WHERE {is_missing}
INTERSECT (
    SELECT {grain} FROM {target} t WHERE t._generation IS NOT NULL
    UNION SELECT grain FROM rowmill.dead_letters d WHERE pipeline_id = %(id)s AND (
        EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s)
        OR EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s AND grain = d.grain)
    )
);

-- name: awaiting
WITH taken AS (SELECT * FROM rowmill.changes WHERE pipeline_id = %(id)s)
SELECT {grain} FROM {target} t WHERE t._generation IS NOT NULL
INTERSECT (
    SELECT grain FROM rowmill.pending WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.claims WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.dead_letters WHERE pipeline_id = %(id)s
    UNION SELECT {logged_grain} FROM ({changes}) changed, LATERAL (VALUES (before), (after)) AS side (image)
);

-- name: delete
WITH c AS (
    DELETE FROM {target} t USING json_array_elements_text(%(grains)s::json) AS c (grain)
    WHERE {in_target} AND t._generation IS NOT NULL
    RETURNING c.grain, {result_hash} AS result_hash
), noted AS ({note})
SELECT grain FROM c;
