-- name: digests
-- Reads the catalog only and takes no lock on any table, so a migration under way cannot block it.
-- The contract is what a plan is compiled from. Storage is what can change rows without firing a trigger: a rewrite,
-- a partition coming or going, a trigger switched off. xmin shows what was undone again between two looks.
WITH RECURSIVE watched AS (
    SELECT id, contract_digest, storage_digest, to_regclass(source) AS source, to_regclass(target) AS target
    FROM rowmill.pipelines WHERE started_at IS NOT NULL AND (%(id)s::integer IS NULL OR id = %(id)s)
), roots AS (
    SELECT source AS root FROM watched UNION SELECT target FROM watched
), tree AS (
    SELECT root, root::oid AS member FROM roots
    UNION ALL
    SELECT tree.root, i.inhrelid FROM tree JOIN pg_inherits i ON i.inhparent = tree.member
), digests AS MATERIALIZED (
    SELECT files.root, files.storage, files.members, concat(
        (SELECT concat(c.relkind, c.relowner, pg_has_role(c.relowner, 'USAGE'), c.relacl, row_security_active(c.oid))
         FROM pg_class c WHERE c.oid = files.root),
        (SELECT string_agg(concat_ws(' ', attname, attnum, atttypid, atttypmod, attnotnull, attcollation), ','
                           ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = files.root AND attnum > 0 AND NOT attisdropped),
        (SELECT string_agg(concat(indkey, indisunique, indisvalid), ',' ORDER BY indexrelid)
         FROM pg_index WHERE indrelid = files.root)
    ) AS contract
    FROM (
        SELECT root, array_agg(member) AS members, string_agg(concat_ws(' ',
            member,
            (SELECT relfilenode FROM pg_class WHERE oid = member),
            (SELECT min(xmin::text) FROM pg_inherits WHERE inhrelid = member)
        ), ',' ORDER BY member) AS storage
        FROM tree GROUP BY root
    ) files
), current AS (
    SELECT w.id, w.contract_digest, w.storage_digest,
           md5(concat(s.contract, '/', t.contract)) AS contract,
           md5(concat(s.storage, '/', t.storage, '/', (
               SELECT string_agg(concat(g.oid, g.tgenabled, g.xmin), ',' ORDER BY g.oid) FROM pg_trigger g
               WHERE g.tgrelid = ANY(s.members) AND g.tgname = ANY(ARRAY[
                   'rowmill_' || w.id || '_insert', 'rowmill_' || w.id || '_update', 'rowmill_' || w.id || '_delete',
                   'rowmill_' || w.id || '_row', 'rowmill_' || w.id || '_truncate']::name[])
           ))) AS storage
    FROM watched w LEFT JOIN digests s ON s.root = w.source LEFT JOIN digests t ON t.root = w.target
)
SELECT id, contract, storage FROM current
WHERE (contract, storage) IS DISTINCT FROM (contract_digest, storage_digest);
