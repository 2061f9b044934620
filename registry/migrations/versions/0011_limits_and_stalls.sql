-- Any grain of over 2,688 bytes is shortened. Longer ones could be stored before if they compressed well.
DO $$
DECLARE
    stored record;
BEGIN
    FOR stored IN VALUES
        ('pending', 'grain'), ('claims', 'grain'), ('dead_letters', 'grain'), ('groups', 'grain'), ('skipped', 'grain'),
        ('seen', 'row_key')
    LOOP
        EXECUTE replace(replace($sql$
            UPDATE rowmill.{table} e SET {grain} = left({grain}, 60) || ' ' || md5({grain}) || ' [too long]'
            FROM rowmill.pipelines p
            WHERE p.id = e.pipeline_id
              AND (octet_length({grain}) > 2688 OR right({grain}, 11) = ' [too long]' AND NOT p.is_grouped)
        $sql$, '{table}', stored.column1), '{grain}', stored.column2);
    END LOOP;
END
$$;

-- Groups had a lower limit. A comparison of every row finds those that fit now.
UPDATE rowmill.pipelines p SET storage_digest = NULL
WHERE is_grouped AND EXISTS (
    SELECT FROM rowmill.dead_letters WHERE pipeline_id = p.id AND right(grain, 11) = ' [too long]'
);

ALTER TABLE rowmill.leases ADD COLUMN offered_at timestamptz NOT NULL DEFAULT now();

-- When a queued row was last finished, used up an attempt, or was seen to wait for a rate limit.
ALTER TABLE rowmill.progress ADD COLUMN advanced_at timestamptz;

-- Each kind of work that is due, and since when its position has not changed.
CREATE TABLE rowmill.stalls (
    pipeline_id integer NOT NULL,
    work text NOT NULL,
    position text NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    looked_at timestamptz NOT NULL DEFAULT now(),
    is_stalled boolean NOT NULL DEFAULT false,
    PRIMARY KEY (pipeline_id, work)
);
