CREATE OR REPLACE FUNCTION read_runs(_ids text[], _now bigint) RETURNS TABLE (
    _id text, _created_at bigint, _revision bigint, _body text, _part text, _claim text
) :settings AS $$
BEGIN
    RETURN QUERY
    SELECT id, created_at, revision, body, (SELECT body FROM parts WHERE run_id = id), claim
    FROM runs WHERE id = ANY (_ids) AND (expires_at <= _now) IS NOT TRUE;
END $$;

-- A large body passes unread, so that the call stays short.
CREATE OR REPLACE FUNCTION sift_runs(_ids text[], _patterns text[])
RETURNS SETOF text :settings AS $$
BEGIN
    RETURN QUERY
    SELECT id FROM runs WHERE id = ANY (_ids)
        AND (octet_length(body) > 16384 OR lower(body COLLATE "C") LIKE ANY (_patterns));
END $$;

-- A function, so that it sees the part of a version that was committed after its caller began.
CREATE OR REPLACE FUNCTION latest_part(_id text) RETURNS text :settings AS $$
BEGIN
    RETURN (SELECT body FROM parts WHERE run_id = _id);
END $$;

-- Returns the bodies as they were, in no order. It locks the head of each lane before merging them,
-- so its cost does not grow with the backlog, and it never waits.
CREATE OR REPLACE FUNCTION start_runs(
    _ranks bigint[], _lanes text[], _limit bigint, _now bigint,
    _worker text, _lease_lane text, _lease_until bigint, _claim text
) RETURNS TABLE (
    _id text, _created_at bigint, _revision bigint, _body text, _part text
) :settings AS $$
BEGIN
    RETURN QUERY
    UPDATE runs SET
        state = 'running', revision = revision + 1, attempt = attempt + 1, owner = _worker,
        main_lane = _lease_lane, main_time = _lease_until, claim = _claim
    WHERE id = ANY (ARRAY(
        SELECT head.id FROM unnest(_ranks, _lanes) AS lanes (lane_rank, lane), LATERAL (
            SELECT main_time, id FROM runs WHERE main_lane = lane AND main_time <= _now
            ORDER BY main_time, id LIMIT _limit FOR UPDATE SKIP LOCKED
        ) AS head
        ORDER BY lane_rank, head.main_time, head.id LIMIT _limit
    ))
    -- That text is `codec.APART_MARK`.
    RETURNING id, created_at, revision, body,
        CASE WHEN strpos(body, '"stored apart"') > 0 THEN latest_part(id) END;
END $$;

-- `commit_changes` for one write that replaces one run, at a fraction of its fixed cost. A job waits
-- for such a write at every checkpoint.
CREATE OR REPLACE FUNCTION replace_run(
    _now bigint,
    _change bigint, _old_created_at bigint, _old_revision bigint,
    _created_at bigint, _revision bigint, _attempt bigint, _finished_at bigint,
    _expires_at bigint, _main_time bigint, _window_time bigint, _follow_up_time bigint,
    _id text, _job text, _queue text, _origin text, _state text, _owner text,
    _main_lane text, _window_lane text, _follow_up_lane text, _labels text, _body text
) RETURNS SETOF bigint :settings AS $$
BEGIN
    UPDATE runs SET
        revision = _revision, attempt = _attempt, finished_at = _finished_at,
        expires_at = _expires_at, job = _job, queue = _queue, origin = _origin, state = _state,
        owner = _owner, main_lane = _main_lane, main_time = _main_time,
        window_lane = _window_lane, window_time = _window_time,
        follow_up_lane = _follow_up_lane, follow_up_time = _follow_up_time,
        labels = _labels, body = _body, claim = NULL
    WHERE id = _id AND (created_at, revision) = (_old_created_at, _old_revision)
        AND (expires_at <= _now) IS NOT TRUE;
    IF NOT FOUND THEN
        RETURN NEXT _change;
    END IF;
END $$;

-- `commit_changes` for changes that each replace one run. It visits a row once instead of twice.
-- The arrays are sorted by id, as the index is, so either side of the join locks in that order.
CREATE OR REPLACE FUNCTION replace_runs(
    _now bigint,
    _change bigint[], _old_created_at bigint[], _old_revision bigint[],
    _created_at bigint[], _revision bigint[], _attempt bigint[], _finished_at bigint[],
    _expires_at bigint[], _main_time bigint[], _window_time bigint[], _follow_up_time bigint[],
    _id text[], _job text[], _queue text[], _origin text[], _state text[], _owner text[],
    _main_lane text[], _window_lane text[], _follow_up_lane text[], _labels text[], _body text[]
) RETURNS SETOF bigint :settings SET enable_nestloop = off SET work_mem = '8MB' AS $$
BEGIN
    RETURN QUERY
    WITH replaced AS (
        UPDATE runs SET
            revision = w.revision, attempt = w.attempt, finished_at = w.finished_at,
            expires_at = w.expires_at, job = w.job, queue = w.queue, origin = w.origin,
            state = w.state, owner = w.owner, main_lane = w.main_lane, main_time = w.main_time,
            window_lane = w.window_lane, window_time = w.window_time,
            follow_up_lane = w.follow_up_lane, follow_up_time = w.follow_up_time,
            labels = w.labels, body = w.body, claim = NULL
        FROM unnest(
            _change, _old_created_at, _old_revision,
            _revision, _attempt, _finished_at, _expires_at, _main_time, _window_time,
            _follow_up_time, _id, _job, _queue, _origin, _state, _owner,
            _main_lane, _window_lane, _follow_up_lane, _labels, _body
        ) AS w (
            change, old_created_at, old_revision,
            revision, attempt, finished_at, expires_at, main_time, window_time,
            follow_up_time, id, job, queue, origin, state, owner,
            main_lane, window_lane, follow_up_lane, labels, body
        )
        WHERE runs.id = ANY (_id) AND runs.id = w.id COLLATE "C"
            AND (runs.created_at, runs.revision) = (w.old_created_at, w.old_revision)
            AND (runs.expires_at <= _now) IS NOT TRUE
        RETURNING w.change
    )
    SELECT change FROM unnest(_change) AS change WHERE change NOT IN (SELECT * FROM replaced);
END $$;

-- The entries of one index that lie beyond (_time, _id), as far as the time _end.
CREATE OR REPLACE FUNCTION scan_runs(
    _index text, _key text, _time bigint, _id text, _end bigint, _limit bigint
) RETURNS TABLE (
    _at bigint, _run_id text, _job text, _queue text, _origin text, _state text, _labels text,
    _expires_at bigint
) :settings AS $$
BEGIN
    CASE _index
    WHEN 'created' THEN
        RETURN QUERY
        SELECT created_at, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE id <> '' AND (created_at, id) < (_time, _id) AND created_at >= _end
        ORDER BY created_at DESC, id DESC LIMIT _limit;
    WHEN 'state' THEN
        RETURN QUERY
        SELECT created_at, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE state = _key AND (created_at, id) < (_time, _id) AND created_at >= _end
        ORDER BY created_at DESC, id DESC LIMIT _limit;
    WHEN 'job' THEN
        RETURN QUERY
        SELECT created_at, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE job = _key AND (created_at, id) < (_time, _id) AND created_at >= _end
        ORDER BY created_at DESC, id DESC LIMIT _limit;
    WHEN 'finished' THEN
        RETURN QUERY
        SELECT finished_at, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE (finished_at, id) < (_time, _id) AND finished_at >= _end
        ORDER BY finished_at DESC, id DESC LIMIT _limit;
    WHEN 'term' THEN
        RETURN QUERY
        SELECT time, id, job, queue, origin, state, labels, expires_at
        FROM terms, LATERAL (SELECT * FROM runs WHERE id = run_id LIMIT 1) AS run
        WHERE term = _key AND (time, run_id) < (_time, _id) AND time >= _end
        ORDER BY time DESC, run_id DESC LIMIT _limit;
    WHEN 'main' THEN
        RETURN QUERY
        SELECT main_time, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE main_lane = _key AND (main_time, id) > (_time, _id) AND main_time <= _end
        ORDER BY main_time, id LIMIT _limit;
    WHEN 'window' THEN
        RETURN QUERY
        SELECT window_time, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE window_lane = _key AND (window_time, id) > (_time, _id) AND window_time <= _end
        ORDER BY window_time, id LIMIT _limit;
    WHEN 'follow_up' THEN
        RETURN QUERY
        SELECT follow_up_time, id, job, queue, origin, state, labels, expires_at FROM runs
        WHERE follow_up_lane = _key AND (follow_up_time, id) > (_time, _id) AND follow_up_time <= _end
        ORDER BY follow_up_time, id LIMIT _limit;
    END CASE;
END $$;
