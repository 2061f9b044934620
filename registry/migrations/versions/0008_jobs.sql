-- A step's memory says which generation of the job last got its rows. For a step that gives all of its rows or none,
-- that is the last good run in which it gave some, since later edits were passed over with "nothing has changed".
UPDATE rowmill.memories m SET memory = memory || jsonb_build_object('generation', coalesce((
    SELECT r.generation FROM rowmill.runs r JOIN rowmill.steps s ON s.run_id = r.id AND s.name = m.step
    WHERE r.pipeline_id = m.pipeline_id AND r.state IN ('succeeded', 'with_warnings') AND s.memory IS NOT NULL
    ORDER BY (m.memory ? 'digest' AND s.data IS NOT NULL) DESC, r.id DESC LIMIT 1
), (SELECT generation FROM rowmill.pipelines WHERE id = m.pipeline_id)));

-- The first release granted the two roles SELECT on each table that a pipeline named, and all three rights to write
-- on each of a job's own tables that its `sql` step named. Nothing records who made a grant, so one stays if Rowmill
-- cannot have made it, or if something may rely on it.
DO $$
DECLARE
    prefix text := (SELECT left(pg_get_userbyid(nspowner), 50) FROM pg_namespace WHERE nspname = 'rowmill');
    reader oid := (SELECT oid FROM pg_roles WHERE rolname = prefix || '_sql');
    writer oid := (SELECT oid FROM pg_roles WHERE rolname = prefix || '_dml');
    revocation text;
BEGIN
    CREATE VIEW rowmill.held AS
    SELECT c.oid AS relation, relname, relnamespace, grantee, array_agg(privilege_type) AS rights,
           bool_and(grantor = relowner) AND pg_has_role(relowner, 'USAGE') AS is_revocable
    FROM pg_class c, aclexplode(relacl) GROUP BY c.oid, relname, relnamespace, relowner, grantee;

    FOR revocation IN
        SELECT concat('REVOKE INSERT, UPDATE, DELETE ON ', relation::regclass, ' FROM ', grantee::regrole)
        FROM rowmill.held JOIN pg_namespace n ON n.oid = relnamespace
        JOIN rowmill.outputs o ON o.name = concat('"', replace(nspname, '"', '""'), '"."', replace(relname, '"', '""'), '"')
        LEFT JOIN rowmill.pipelines p ON p.name = o.pipeline
        WHERE grantee = writer AND is_revocable AND rights @> ARRAY['INSERT', 'UPDATE', 'DELETE']
          AND (p.id IS NULL OR EXISTS (
              SELECT FROM rowmill.versions v, json_array_elements(v.declaration::json -> 'steps') AS step
              WHERE v.pipeline_id = p.id AND step ->> 'type' = 'sql'
                AND step ->> 'sql' ~* concat('(?<!\w)', regexp_replace(relname, '\W', '\\\&', 'g'), '(?!\w)')
          ))
    LOOP
        EXECUTE revocation;
    END LOOP;

    -- A function or a security_invoker view reads with the role's own rights, also where no pipeline names the table.
    FOR revocation IN
        SELECT concat('REVOKE SELECT ON ', relation::regclass, ' FROM ', grantee::regrole) FROM rowmill.held
        WHERE grantee IN (reader, writer) AND is_revocable AND rights = ARRAY['SELECT']
          AND NOT EXISTS (
              SELECT FROM pg_proc f JOIN pg_language l ON l.oid = prolang
              WHERE NOT prosecdef AND lanname NOT IN ('c', 'internal')
                AND (grantee = writer OR prorettype <> 'trigger'::regtype)
                AND pronamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'rowmill')
                AND coalesce(pg_get_function_sqlbody(f.oid), prosrc)
                    ~* concat('(?<!\w)', regexp_replace(relname, '\W', '\\\&', 'g'), '(?!\w)')
          )
          AND NOT EXISTS (
              SELECT FROM pg_depend d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
              JOIN pg_class v ON v.oid = r.ev_class AND v.oid <> relation, pg_options_to_table(v.reloptions)
              WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = relation AND option_name = 'security_invoker'
          )
    LOOP
        EXECUTE revocation;
    END LOOP;

    FOR revocation IN
        SELECT concat('REVOKE USAGE ON SCHEMA ', n.oid::regnamespace, ' FROM ', a.grantee::regrole)
        FROM pg_namespace n, aclexplode(nspacl) a
        WHERE a.grantee IN (reader, writer) AND privilege_type = 'USAGE' AND grantor = nspowner
          AND pg_has_role(nspowner, 'USAGE')
          AND NOT EXISTS (SELECT FROM rowmill.held WHERE relnamespace = n.oid AND held.grantee = a.grantee)
          AND NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid)
          AND NOT EXISTS (SELECT FROM pg_type WHERE typnamespace = n.oid AND typtype IN ('d', 'e', 'r'))
    LOOP
        EXECUTE revocation;
    END LOOP;
    DROP VIEW rowmill.held;
END $$;
