-- See registry/spend/provenance.py. It is NULL for the answers of earlier releases.
ALTER TABLE rowmill.answers ADD COLUMN provenance bytea;

ALTER TYPE rowmill.access ADD VALUE 'reviewer' BEFORE 'admin';

-- The values that people have set in place of a model's. The table has no foreign key to pipelines, because the
-- application's own transactions insert here.
CREATE TABLE rowmill.corrections (
    pipeline_id integer NOT NULL,
    grain text COLLATE "C" NOT NULL,
    output text NOT NULL,
    -- Both values are as to_jsonb gives them, with JSON's null for NULL. model_value is NULL if no model has answered.
    value jsonb NOT NULL,
    model_value jsonb,
    corrected_by text NOT NULL,
    corrected_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The hashes of the inputs that the person judged, and of those that a worker last read.
    input_hash bytea,
    latest_input_hash bytea,
    -- Set while those two differ. The correction then needs a review.
    inputs_changed_at timestamptz,
    -- Set while the source has no such row.
    source_deleted_at timestamptz,
    PRIMARY KEY (pipeline_id, grain, output)
);
CREATE INDEX corrections_to_review ON rowmill.corrections (pipeline_id, grain, output) WHERE inputs_changed_at IS NOT NULL;

-- A target's trigger may only insert, so an insert replaces the earlier correction and inherits the model's value.
CREATE FUNCTION rowmill.replace_correction() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier rowmill.corrections;
BEGIN
    DELETE FROM rowmill.corrections WHERE (pipeline_id, grain, output) = (NEW.pipeline_id, NEW.grain, NEW.output)
    RETURNING * INTO earlier;
    IF FOUND THEN
        NEW.model_value := earlier.model_value;
    END IF;
    RETURN NEW;
END $$;
REVOKE EXECUTE ON FUNCTION rowmill.replace_correction() FROM PUBLIC;
CREATE TRIGGER replace_correction BEFORE INSERT ON rowmill.corrections
FOR EACH ROW EXECUTE FUNCTION rowmill.replace_correction();

-- A target's rows that were written before this moment may hold edits that no trigger recorded.
CREATE TABLE rowmill.unwatched_targets (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    until timestamptz NOT NULL
);
INSERT INTO rowmill.unwatched_targets
SELECT id, 'infinity' FROM rowmill.pipelines WHERE provider IS NOT NULL AND started_at IS NOT NULL;

-- See registry/queue/stale_rows.py.
CREATE TABLE rowmill.stale_row_queries (
    pipeline_id integer PRIMARY KEY REFERENCES rowmill.pipelines ON DELETE CASCADE,
    query text NOT NULL,
    search_path name[] NOT NULL
);

-- Runs a target's query with the fleet's rights and formats. It returns where the rows lie and not their keys, so a
-- caller learns nothing of a row that row-level security hides.
CREATE FUNCTION rowmill.stale_row_places(target regclass)
RETURNS TABLE (table_id oid, place tid, reason text, since timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 100
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET bytea_output = 'hex'
SET standard_conforming_strings = on SET row_security = off SET jit = off SET enable_seqscan = off AS $$
DECLARE
    stored rowmill.stale_row_queries;
BEGIN
    IF NOT has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), target, 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for table ' || target;
    END IF;
    SELECT q.* INTO stored FROM rowmill.stale_row_queries q JOIN rowmill.pipelines p ON p.id = q.pipeline_id
    WHERE parse_ident(p.target) = (pg_identify_object_as_address('pg_class'::regclass, stale_row_places.target, 0)).object_names;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING MESSAGE = target || ' is not the target of a deployed enrichment',
            HINT = '`rowmill status` tells whether any other pipeline is up to date.';
    END IF;
    PERFORM set_config('search_path', string_agg(quote_ident(name), ', '), true)
    FROM unnest(stored.search_path || 'pg_temp'::name) AS name;
    RETURN QUERY EXECUTE 'SELECT tableoid, ctid, reason, since FROM (' || stored.query || ') stale';
END $$;

-- For SQL readers: SELECT * FROM rowmill.stale_rows(NULL::ticket_labels). It reads the target with the caller's rights.
CREATE FUNCTION rowmill.stale_rows(target anyelement) RETURNS TABLE (target_row anyelement, reason text, since timestamptz)
LANGUAGE plpgsql STABLE ROWS 100 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    table_id regclass := (SELECT nullif(typrelid, 0) FROM pg_type WHERE oid = pg_typeof(target));
BEGIN
    IF table_id IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = 'name the target as a type, as in rowmill.stale_rows(NULL::ticket_labels)';
    END IF;
    RETURN QUERY EXECUTE 'SELECT (t.*)::' || table_id || ', s.reason, s.since FROM rowmill.stale_row_places($1) s JOIN '
        || table_id || ' t ON t.ctid = s.place AND t.tableoid = s.table_id' USING table_id;
END $$;

-- Each plan is compiled again, which stores its query and puts the trigger for corrections on its target.
UPDATE rowmill.pipelines SET contract_digest = NULL WHERE plan IS NOT NULL;
