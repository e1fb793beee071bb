-- Says of each append, in order, whether it was accepted. The lock on the run fences out a former
-- owner, and lines up the appends to one log.
CREATE OR REPLACE FUNCTION append_logs(
    _now bigint, _attempts bigint[], _skipped bigint[], _counts bigint[], _caps bigint[],
    _run_ids text[], _owners text[], _tokens text[], _lines text[]
) RETURNS SETOF boolean :settings AS $$
DECLARE
    _accepted boolean[];
    _append record;
    _head record;
BEGIN
    -- One pass in the order of ids. A second would find runs created since, and lock out of order.
    WITH judged AS MATERIALIZED (
        SELECT a.place, coalesce(run.open, false) AS open
        FROM (
            SELECT * FROM unnest(_run_ids, _owners, _attempts)
                WITH ORDINALITY AS a (run_id, owner, attempt, place)
            ORDER BY run_id COLLATE "C"
        ) AS a
        LEFT JOIN LATERAL (
            SELECT (expires_at <= _now) IS NOT TRUE
                AND (a.owner IS NULL OR (owner, attempt) = (a.owner, a.attempt)) AS open
            FROM runs WHERE id = a.run_id FOR UPDATE
        ) AS run ON true
    )
    SELECT array_agg(open ORDER BY place) INTO _accepted FROM judged;

    FOR _append IN
        SELECT * FROM unnest(_accepted, _skipped, _counts, _caps, _run_ids, _tokens, _lines)
            AS a (accepted, skipped, count, cap, run_id, token, lines)
    LOOP
        RETURN NEXT _append.accepted;
        CONTINUE WHEN NOT _append.accepted;

        INSERT INTO logs AS log
        VALUES (_append.skipped, _append.skipped + _append.count, _append.run_id, _append.token)
        ON CONFLICT (run_id) DO UPDATE SET
            dropped = CASE
                WHEN _append.skipped > 0 THEN log.last + _append.skipped
                ELSE greatest(log.dropped, log.last + _append.count - _append.cap)
            END,
            last = log.last + excluded.last,
            token = excluded.token
        WHERE log.token <> excluded.token
        RETURNING dropped, last INTO _head;
        CONTINUE WHEN NOT FOUND;

        INSERT INTO chunks
        VALUES (_head.last - _append.count + 1, _head.last, _append.run_id, _append.lines);
        IF _head.dropped > 0 THEN
            DELETE FROM chunks WHERE run_id = _append.run_id AND last <= _head.dropped;
        END IF;
    END LOOP;
END $$;

-- The log's head, beside each chunk that holds a wanted line; alone, if there is none. No chunk has
-- more than _chunk_lines lines, which bounds the stretch of the index to read.
CREATE OR REPLACE FUNCTION read_logs(
    _run_id text, _after bigint, _limit bigint, _chunk_lines bigint, _now bigint
) RETURNS TABLE (_dropped bigint, _last bigint, _first bigint, _lines text) :settings AS $$
BEGIN
    RETURN QUERY
    SELECT log.dropped, log.last, chunk.first, chunk.lines
    FROM logs AS log
    LEFT JOIN LATERAL (
        SELECT first, lines FROM chunks
        WHERE run_id = _run_id
            AND last > greatest(_after, log.dropped)
            AND last < greatest(_after, log.dropped) + _limit + _chunk_lines
            AND first <= greatest(_after, log.dropped) + _limit
        ORDER BY last
    ) AS chunk ON true
    WHERE log.run_id = _run_id
        AND EXISTS (SELECT FROM runs WHERE id = _run_id AND (expires_at <= _now) IS NOT TRUE);
END $$;
