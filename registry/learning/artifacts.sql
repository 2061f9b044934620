-- name: artifacts
SELECT a.*, (SELECT m.name || '@' || m.version FROM rowmill.artifacts m WHERE m.id = a.model_id) AS model
FROM rowmill.artifacts a WHERE {where} {tail};

-- name: next_version
-- A name whose versions have all been deleted may hold another kind.
INSERT INTO rowmill.artifact_names AS n VALUES (%(name)s, %(kind)s, 1)
ON CONFLICT (name) DO UPDATE SET last_version = n.last_version + 1, kind = excluded.kind
WHERE n.kind = excluded.kind OR NOT EXISTS (SELECT FROM rowmill.artifacts WHERE name = n.name)
RETURNING last_version;

-- name: kind_of
SELECT kind FROM rowmill.artifacts WHERE name = %(name)s LIMIT 1;

-- name: names
SELECT name FROM rowmill.artifact_names n WHERE EXISTS (SELECT FROM rowmill.artifacts WHERE name = n.name);

-- name: add
INSERT INTO rowmill.artifacts (name, version, kind, digest, size, record, model_id, pipeline, run_id)
VALUES (%(name)s, %(version)s, %(kind)s, %(digest)s, %(size)s, %(record)s, %(model_id)s, %(pipeline)s, %(run_id)s)
RETURNING id;

-- name: add_part
INSERT INTO rowmill.artifact_files VALUES (%(id)s, %(path)s, %(part)s, %(data)s);

-- name: parts
SELECT path, part FROM rowmill.artifact_files WHERE artifact_id = %(id)s ORDER BY path, part;

-- name: part
SELECT data FROM rowmill.artifact_files WHERE artifact_id = %(id)s AND path = %(path)s AND part = %(part)s;

-- name: sizes
SELECT path, sum(octet_length(data))::bigint AS size, count(*) AS parts
FROM rowmill.artifact_files WHERE artifact_id = %(id)s GROUP BY path ORDER BY path;

-- name: summaries
SELECT a.id, a.name, a.version, a.kind, a.digest, a.size, a.pipeline, a.run_id, a.created_at, a.approved_at, a.approved_by,
       m.name || '@' || m.version AS model,
       coalesce(
           (SELECT record -> 'metrics' FROM rowmill.artifacts WHERE model_id = a.id AND kind = 'evaluation' ORDER BY id DESC LIMIT 1),
           a.record -> 'metrics', json_build_object()
       ) AS metrics
FROM rowmill.artifacts a LEFT JOIN rowmill.artifacts m ON m.id = a.model_id
WHERE (a.name = %(name)s OR %(name)s::text IS NULL) AND (a.kind = %(kind)s OR %(kind)s::text IS NULL)
  AND (a.id < %(before)s OR %(before)s::bigint IS NULL)
ORDER BY a.id DESC LIMIT %(limit)s;

-- name: derived
SELECT name || '@' || version FROM rowmill.artifacts WHERE model_id = %(id)s ORDER BY id;

-- name: approve
UPDATE rowmill.artifacts SET approved_at = now(), approved_by = %(actor)s WHERE id = %(id)s AND approved_at IS NULL;

-- name: revoke
UPDATE rowmill.artifacts SET approved_at = NULL, approved_by = NULL WHERE id = %(id)s;

-- name: uses_of_a
-- Why the artifact `a` must stay.
SELECT 'the pipeline ' || p.name || ' uses it' AS reason
FROM rowmill.pipelines p JOIN rowmill.versions v ON v.pipeline_id = p.id AND v.generation = p.generation
WHERE v.served_model = a.name || '@' || a.version
UNION ALL
SELECT 'the declaration of ' || p.name || ' names it' FROM rowmill.pipelines p
WHERE EXISTS (
    SELECT FROM rowmill.versions v WHERE v.pipeline_id = p.id AND v.generation IN (p.generation, p.working_generation)
      AND strpos(v.declaration::text, '"' || a.name || '@' || a.version || '"') > 0
)
UNION ALL
SELECT 'it is the student of ' || p.name FROM rowmill.distillations d JOIN rowmill.pipelines p ON p.id = d.pipeline_id
WHERE d.student_id = a.id
UNION ALL
SELECT 'run ' || r.id || ' is using it' FROM rowmill.runs r
WHERE r.finished_at IS NULL AND EXISTS (
    SELECT FROM rowmill.steps WHERE run_id = r.id AND figures ->> 'artifact' IN (
        SELECT name || '@' || version FROM rowmill.artifacts WHERE id = a.id OR model_id = a.id
    )
)
UNION ALL
SELECT 'it is the newest approved version' WHERE a.approved_at IS NOT NULL AND NOT EXISTS (
    SELECT FROM rowmill.artifacts WHERE name = a.name AND version > a.version AND approved_at IS NOT NULL
);

-- name: uses
SELECT reason FROM rowmill.artifacts a, LATERAL ({uses_of_a}) uses WHERE a.id = %(id)s;

-- name: served_before
-- The version that each pipeline served before its current one, to which a rollback returns.
SELECT DISTINCT ON (p.id) earlier.served_model
FROM rowmill.pipelines p JOIN rowmill.versions deployed ON deployed.pipeline_id = p.id AND deployed.generation = p.generation
JOIN rowmill.versions earlier ON earlier.pipeline_id = p.id AND earlier.served_model IS NOT NULL
WHERE earlier.served_model IS DISTINCT FROM deployed.served_model ORDER BY p.id, earlier.generation DESC;

-- name: lock
SELECT FROM rowmill.artifacts WHERE id = %(id)s FOR UPDATE;

-- name: lock_surplus
-- Approved versions are counted apart, so that a series of rejected models does not push them out. An evaluation or a
-- package of an approved model stays as long as the model.
SELECT id FROM rowmill.artifacts a WHERE id IN (
    SELECT id FROM (
        SELECT id, row_number() OVER (PARTITION BY name, approved_at IS NULL ORDER BY version DESC) AS age FROM (
            SELECT id, name, version, approved_at FROM rowmill.artifacts WHERE model_id IS NULL
            UNION ALL
            SELECT part.id, part.name || CASE WHEN m.approved_at IS NULL THEN '' ELSE '@' || m.id END, part.version, NULL
            FROM rowmill.artifacts part JOIN rowmill.artifacts m ON m.id = part.model_id
        ) series
    ) aged WHERE age > %(kept)s
) AND NOT EXISTS ({uses_of_a}) AND a.name || '@' || a.version NOT IN ({served_before})
LIMIT %(most)s FOR UPDATE SKIP LOCKED;

-- name: delete_unused
-- This must be another statement than the one that locks, in order to see the uses that were committed meanwhile.
DELETE FROM rowmill.artifacts a WHERE id = ANY(%(ids)s::bigint[]) AND NOT EXISTS ({uses_of_a});
