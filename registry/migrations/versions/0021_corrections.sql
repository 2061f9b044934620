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

-- Each model pipeline's plan is compiled again, which puts the trigger for corrections on its target.
UPDATE rowmill.pipelines SET contract_digest = NULL WHERE provider IS NOT NULL;
