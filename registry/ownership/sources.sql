-- name: find
-- Reads only the catalog, so it takes no lock and needs no right on the tables.
WITH RECURSIVE named AS MATERIALIZED (
    SELECT place, (
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname = (name ->> 1)::name
          AND CASE WHEN name ->> 0 IS NULL THEN pg_table_is_visible(c.oid) ELSE n.nspname = name ->> 0 END
    ) AS id
    FROM json_array_elements(%(names)s::json) WITH ORDINALITY AS given (name, place)
), behind (id) AS (
    SELECT id FROM named WHERE id IS NOT NULL
    UNION
    SELECT d.refobjid FROM behind JOIN pg_rewrite r ON r.ev_class = behind.id AND r.ev_type = '1'
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
)
SELECT ARRAY(SELECT id::bigint FROM named WHERE id IS NOT NULL ORDER BY place) AS tables,
       ARRAY(SELECT id::bigint FROM behind WHERE (SELECT relrowsecurity FROM pg_class WHERE oid = id)) AS protected,
       NOT EXISTS (SELECT FROM named WHERE id IS NULL) AS are_all_there;
