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
