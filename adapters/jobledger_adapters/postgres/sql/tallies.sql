-- These two run with the settings of the function that wrote the runs, since their own would slow
-- every write. So they name their schema.

-- Adds to a row of the count that no other transaction holds, or to a new one, so it never waits.
CREATE OR REPLACE FUNCTION add_to_tally(
    _job text, _queue text, _origin text, _state text, _runs bigint
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE :schema.tallies SET runs = runs + _runs WHERE slot = (
        SELECT slot FROM :schema.tallies
        WHERE (job, queue, origin, state) = (_job, _queue, _origin, _state)
        LIMIT 1 FOR UPDATE SKIP LOCKED
    );
    IF NOT FOUND THEN
        INSERT INTO :schema.tallies VALUES (DEFAULT, _runs, _job, _queue, _origin, _state);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION count_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE TG_OP
    WHEN 'INSERT' THEN
        PERFORM :schema.add_to_tally(job, queue, origin, state, count(*))
        FROM added GROUP BY job, queue, origin, state;
    WHEN 'DELETE' THEN
        PERFORM :schema.add_to_tally(job, queue, origin, state, -count(*))
        FROM removed GROUP BY job, queue, origin, state;
    WHEN 'UPDATE' THEN
        PERFORM :schema.add_to_tally(job, queue, origin, state, sum(step))
        FROM (
            SELECT job, queue, origin, state, 1 AS step FROM added
            UNION ALL SELECT job, queue, origin, state, -1 FROM removed
        ) AS steps
        GROUP BY job, queue, origin, state HAVING sum(step) <> 0;
    END CASE;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER runs_added AFTER INSERT ON runs
REFERENCING NEW TABLE AS added EXECUTE FUNCTION count_runs();

CREATE OR REPLACE TRIGGER runs_changed AFTER UPDATE ON runs
REFERENCING OLD TABLE AS removed NEW TABLE AS added EXECUTE FUNCTION count_runs();

CREATE OR REPLACE TRIGGER runs_removed AFTER DELETE ON runs
REFERENCING OLD TABLE AS removed EXECUTE FUNCTION count_runs();

-- Removes rows that add up to nothing, so that the names of past jobs do not pile up.
CREATE OR REPLACE FUNCTION forget_tallies(_jobs text[]) RETURNS void :settings AS $$
BEGIN
    DELETE FROM tallies WHERE slot = ANY (ARRAY(
        SELECT unnest(array_agg(slot))
        FROM (SELECT * FROM tallies WHERE job = ANY (_jobs) FOR UPDATE SKIP LOCKED) AS free
        GROUP BY job, queue, origin, state HAVING sum(runs) = 0
    ));
END $$;

CREATE OR REPLACE FUNCTION tally()
RETURNS TABLE (_job text, _queue text, _origin text, _state text, _runs bigint) :settings AS $$
BEGIN
    RETURN QUERY
    SELECT job, queue, origin, state, sum(runs)::bigint FROM tallies
    GROUP BY job, queue, origin, state HAVING sum(runs) <> 0;
END $$;
