ALTER TABLE rowmill.pipelines
    -- While the breaker is open: the position, from 1, of the plan's fallback model that answers. Otherwise 0.
    ADD COLUMN fallback smallint NOT NULL DEFAULT 0,
    -- Why the last fallback model that was tried in this pause is unavailable too.
    ADD COLUMN fallback_failure text;
