-- name: corrected
-- A correction says nothing of inputs that have changed since.
SELECT c.grain, t.held FROM (
    SELECT grain FROM rowmill.corrections WHERE pipeline_id = %(id)s AND source_deleted_at IS NULL
    GROUP BY grain HAVING count(inputs_changed_at) = 0 ORDER BY max(corrected_at) DESC LIMIT %(most)s
) c, LATERAL (SELECT ({values})::text AS held FROM {target} t WHERE {in_target} OFFSET 0) t;

-- name: has_student_rows
SELECT EXISTS (SELECT FROM {target} WHERE _answered_by = %(student)s);

-- name: count_new_corrections
SELECT count(DISTINCT grain) FROM rowmill.corrections WHERE pipeline_id = %(id)s AND corrected_at > %(since)s;
