-- name: digests
-- Reads the catalog only and takes no lock on any table, so a migration under way cannot block it.
-- The contract is what a plan is compiled from. Storage is what can change rows without firing a trigger: a rewrite,
-- a partition coming or going, a trigger switched off. xmin shows what was undone again between two looks.
WITH RECURSIVE watched AS MATERIALIZED (
    SELECT id, contract_digest, storage_digest, watched, place, to_regclass(tables.name) AS root
    FROM rowmill.pipelines, unnest(target || inputs) WITH ORDINALITY AS tables (name, place)
    WHERE started_at IS NOT NULL AND {which}
), roots AS (
    SELECT DISTINCT root FROM watched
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
           md5(string_agg(concat(d.contract, (
               SELECT string_agg(concat(f.xmin, {function_can_write}), ',' ORDER BY g.tgname)
               FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid
               WHERE g.tgrelid = w.root AND starts_with(g.tgname, 'rowmill_' || w.id || '_')
           )), '/' ORDER BY w.place)) AS contract,
           md5(string_agg(concat(d.storage, CASE WHEN w.place > 1 THEN concat((
               SELECT string_agg(concat(g.oid, g.tgenabled, g.xmin), ',' ORDER BY g.oid) FROM pg_trigger g
               WHERE g.tgrelid = ANY(d.members) AND starts_with(g.tgname, 'rowmill_' || w.id || '_')
           ), (
               SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute
               WHERE attrelid = w.root AND attname = ANY(w.watched::name[])
           )) END), '/' ORDER BY w.place)) AS storage
    FROM watched w LEFT JOIN digests d USING (root)
    GROUP BY 1, 2, 3
)
SELECT id, contract, storage FROM current
WHERE (contract, storage) IS DISTINCT FROM (contract_digest, storage_digest);
