-- name: signs
-- The number of pipelines, and a text that changes soon after the catalog, a model's approval or a deployed plan does.
-- Objects with an OID below 16384 came with PostgreSQL.
SELECT count(*), concat(sum(hashtext(concat(id, ' ', revision, contract_digest, ' ', storage_digest))), ' ', (
    SELECT sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid))
    FROM pg_class
    WHERE oid < 16384 AND relkind = 'r' AND NOT starts_with(relname, 'pg_statistic') OR oid = 'rowmill.artifacts'::regclass
))
FROM rowmill.pipelines;
