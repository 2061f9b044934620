-- When an answer was last found in use, and until when an expired one is spared. Neither is indexed, so that setting
-- them can leave the indexes alone.
ALTER TABLE rowmill.answers ADD used_at timestamptz, ADD spared_until timestamptz;
-- The hash that the target's row would have had, for a letter whose answer is stored.
ALTER TABLE rowmill.dead_letters ADD result_hash uuid;

-- The metrics' running totals follow the spend table, whichever way an amount gets there: from a bill, or from a
-- reservation that was forfeited.
CREATE FUNCTION rowmill.count_spend() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO rowmill.counters AS c
    SELECT p.id, added.name, added.amount
    FROM (SELECT id FROM rowmill.pipelines WHERE name = NEW.pipeline FOR KEY SHARE) p, (VALUES
        ('input_tokens', NEW.input_tokens - coalesce(OLD.input_tokens, 0)),
        ('nanodollars', NEW.nanodollars - coalesce(OLD.nanodollars, 0)),
        ('output_tokens', NEW.output_tokens - coalesce(OLD.output_tokens, 0))
    ) AS added (name, amount)
    WHERE added.amount > 0 ORDER BY added.name
    ON CONFLICT (pipeline_id, name) DO UPDATE SET value = c.value + excluded.value;
    RETURN NULL;
END $$;
CREATE TRIGGER count_spend AFTER INSERT OR UPDATE ON rowmill.spend FOR EACH ROW EXECUTE FUNCTION rowmill.count_spend();

------------------------------------------------------------------------------------------------- restored copies

-- NULL for a role that may not read it.
CREATE FUNCTION rowmill.cluster_id() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE') THEN
        RETURN (SELECT system_identifier FROM pg_catalog.pg_control_system());
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION rowmill.database_oid() RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database());
END $$;

-- The database that this installation lives in. Its one row is never updated, only deleted and inserted again.
CREATE TABLE rowmill.home (
    is_single boolean PRIMARY KEY DEFAULT true CHECK (is_single),
    cluster_id bigint DEFAULT rowmill.cluster_id(),
    database_oid oid NOT NULL DEFAULT rowmill.database_oid(),
    table_oid oid NOT NULL,
    inserted_by xid NOT NULL DEFAULT pg_current_xact_id()::xid
);
INSERT INTO rowmill.home (table_oid) VALUES ('rowmill.home'::regclass);

-- A standby has the same cluster id and OIDs as its primary. pg_upgrade changes the cluster id, but keeps the OIDs and
-- each row's xmin. A restore or a subscription writes the row again in another table, and a template's copy has
-- another database OID.
CREATE FUNCTION rowmill.is_new_copy() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM rowmill.home WHERE is_single AND database_oid = rowmill.database_oid() AND table_oid = tableoid
          AND CASE WHEN xmin = inserted_by THEN true ELSE cluster_id = rowmill.cluster_id() END
    );
END $$;

-- A new copy has an id of its own before that is stored, so it never uses the original's keys in Redis.
CREATE FUNCTION rowmill.installation_id() RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF rowmill.is_new_copy() THEN
        RETURN (
            SELECT md5(concat_ws(' ', id, rowmill.cluster_id(), rowmill.database_oid(), tableoid))::uuid
            FROM rowmill.installation
        );
    END IF;
    RETURN (SELECT id FROM rowmill.installation);
END $$;

-- A pipeline or a batch that came with a copy is held until an operator resumes it.
ALTER TABLE rowmill.pipelines ADD is_restored boolean NOT NULL DEFAULT false;
-- Such a batch has no environment, because no fleet here may send or cancel it.
ALTER TABLE rowmill.batches ADD is_restored boolean NOT NULL DEFAULT false, ALTER environment DROP NOT NULL;

-- PostgreSQL 15 cannot change a generated column's expression, and dropping the column drops its indexes.
DO $$
DECLARE
    indexes text := (
        SELECT string_agg(DISTINCT pg_get_indexdef(i.indexrelid), '; ')
        FROM pg_attribute a
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
        JOIN pg_index i ON (d.classid, d.objid) = ('pg_class'::regclass, i.indexrelid)
        WHERE a.attrelid = 'rowmill.pipelines'::regclass AND a.attname = 'active'
    );
BEGIN
    ALTER TABLE rowmill.pipelines DROP active, ADD active boolean NOT NULL
        GENERATED ALWAYS AS ((enabled OR scanning) AND hold_reason IS NULL AND NOT is_restored) STORED;
    EXECUTE indexes;
END $$;

-- A subscriber that was made by `pg_dump -s` has the publisher's capture triggers, and some of them fire there too.
-- If it also receives the publisher's log, their entries would collide with that. If it receives nothing of this
-- schema, they would pile up for no pipeline. Sequences are not replicated, so the log's is moved past each entry that
-- arrives: the application may write here before any Rowmill process has started.
CREATE FUNCTION rowmill.log_on_subscriber() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_trigger_depth() = 1 THEN
        IF NEW.id > coalesce(pg_sequence_last_value('rowmill.changes_id_seq'), 0) THEN
            PERFORM setval('rowmill.changes_id_seq', NEW.id);
        END IF;
        RETURN NEW;
    END IF;
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = TG_RELID)
        OR NOT EXISTS (SELECT FROM rowmill.pipelines WHERE id = NEW.pipeline_id) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END $$;
REVOKE ALL ON FUNCTION rowmill.log_on_subscriber() FROM PUBLIC;
CREATE TRIGGER log_on_subscriber BEFORE INSERT ON rowmill.changes
FOR EACH ROW EXECUTE FUNCTION rowmill.log_on_subscriber();
ALTER TABLE rowmill.changes ENABLE REPLICA TRIGGER log_on_subscriber;

-- While a publication has this schema, a new table in it would stop the subscribers. A job's rows are then kept here,
-- with each value as text, and rowmill.data_<id> is a view of them. Views are not replicated, so its DDL is stored.
ALTER TABLE rowmill.datasets ADD view_definition text;
CREATE TABLE rowmill.dataset_rows (
    dataset_id bigint NOT NULL,
    position bigint NOT NULL,
    texts text[] NOT NULL,
    PRIMARY KEY (dataset_id, position)
);
