-- Applies changes that share no run and no record, and returns the numbers of those it refused.
-- Each array has an item for each write, sorted by key; a null `old_revision` asks to create.
--
-- No two calls can deadlock. All wait in one order: stored runs, stored records, new runs, new
-- records, each by key. An insert also waits for an update of the row in its way, so updates come
-- last, when nothing is left to wait for.
CREATE OR REPLACE FUNCTION commit_changes(
    _now bigint,
    _change bigint[], _old_created_at bigint[], _old_revision bigint[],
    _created_at bigint[], _revision bigint[], _attempt bigint[], _finished_at bigint[],
    _expires_at bigint[], _main_time bigint[], _window_time bigint[], _follow_up_time bigint[],
    _id text[], _job text[], _queue text[], _origin text[], _state text[], _owner text[],
    _main_lane text[], _window_lane text[], _follow_up_lane text[], _labels text[], _body text[],
    _record_change bigint[], _record_old_time bigint[], _record_old_revision bigint[],
    _record_time bigint[], _record_revision bigint[], _record_key text[], _record_kind text[],
    _record_body text[]
) RETURNS SETOF bigint :settings AS $$
DECLARE
    _replaces_runs constant boolean := array_remove(_old_revision, NULL) <> '{}';
    _replaces_records constant boolean := array_remove(_record_old_revision, NULL) <> '{}';
    _refused bigint[] := '{}';
    _new_runs text[];
    _new_records text[];
BEGIN
    IF _replaces_runs THEN
        _refused := ARRAY(
            SELECT w.change
            FROM unnest(_change, _id, _old_created_at, _old_revision)
                AS w (change, id, created_at, revision)
            LEFT JOIN LATERAL (
                SELECT created_at, revision, expires_at FROM runs WHERE id = w.id FOR UPDATE
            ) AS held ON true
            WHERE w.revision IS NOT NULL AND (
                (held.created_at, held.revision) IS DISTINCT FROM (w.created_at, w.revision)
                OR held.expires_at <= _now
            )
        );
    END IF;

    IF _replaces_records THEN
        _refused := _refused || ARRAY(
            SELECT w.change
            FROM unnest(_record_change, _record_key, _record_old_time, _record_old_revision)
                AS w (change, key, time, revision)
            LEFT JOIN LATERAL (
                SELECT time, revision FROM records WHERE key = w.key FOR UPDATE
            ) AS held ON true
            WHERE w.revision IS NOT NULL
                AND (held.time, held.revision) IS DISTINCT FROM (w.time, w.revision)
        );
    END IF;

    IF array_position(_old_revision, NULL) IS NOT NULL THEN
        WITH added AS (
            INSERT INTO runs
            SELECT
                created_at, revision, attempt, finished_at, expires_at, main_time, window_time,
                follow_up_time, id, job, queue, origin, state, owner, main_lane, window_lane,
                follow_up_lane, labels, body
            FROM unnest(
                _change, _old_revision,
                _created_at, _revision, _attempt, _finished_at, _expires_at, _main_time,
                _window_time, _follow_up_time, _id, _job, _queue, _origin, _state, _owner,
                _main_lane, _window_lane, _follow_up_lane, _labels, _body
            ) AS w (
                change, old_revision,
                created_at, revision, attempt, finished_at, expires_at, main_time, window_time,
                follow_up_time, id, job, queue, origin, state, owner, main_lane, window_lane,
                follow_up_lane, labels, body
            )
            WHERE old_revision IS NULL AND change <> ALL (_refused)
            ON CONFLICT DO NOTHING RETURNING id
        )
        SELECT ARRAY(SELECT id FROM added), _refused || ARRAY(
            SELECT change FROM unnest(_change, _id, _old_revision) AS w (change, id, revision)
            WHERE revision IS NULL AND id NOT IN (SELECT id FROM added)
        ) INTO _new_runs, _refused;
    END IF;

    IF array_position(_record_old_revision, NULL) IS NOT NULL THEN
        WITH added AS (
            INSERT INTO records
            SELECT time, revision, key, kind, body
            FROM unnest(
                _record_change, _record_old_revision,
                _record_time, _record_revision, _record_key, _record_kind, _record_body
            ) AS w (change, old_revision, time, revision, key, kind, body)
            WHERE old_revision IS NULL AND change <> ALL (_refused)
            ON CONFLICT DO NOTHING RETURNING key
        )
        SELECT ARRAY(SELECT key FROM added), _refused || ARRAY(
            SELECT change
            FROM unnest(_record_change, _record_key, _record_old_revision)
                AS w (change, key, revision)
            WHERE revision IS NULL AND key NOT IN (SELECT key FROM added)
        ) INTO _new_records, _refused;
    END IF;

    -- Only an insert can tell that a key is free, so a refused change may have rows to take back.
    IF _refused <> '{}' THEN
        DELETE FROM runs WHERE id = ANY (ARRAY(
            SELECT id FROM unnest(_change, _id) AS w (change, id)
            WHERE change = ANY (_refused) AND id = ANY (_new_runs)
        ));
        DELETE FROM records WHERE key = ANY (ARRAY(
            SELECT key FROM unnest(_record_change, _record_key) AS w (change, key)
            WHERE change = ANY (_refused) AND key = ANY (_new_records)
        ));
    END IF;

    -- These rows are locked, so each insert conflicts. Unlike UPDATE ... FROM, it has no join for
    -- the planner to turn round.
    IF _replaces_runs THEN
        INSERT INTO runs
        SELECT
            created_at, revision, attempt, finished_at, expires_at, main_time, window_time,
            follow_up_time, id, job, queue, origin, state, owner, main_lane, window_lane,
            follow_up_lane, labels, body
        FROM unnest(
            _change, _old_revision,
            _created_at, _revision, _attempt, _finished_at, _expires_at, _main_time,
            _window_time, _follow_up_time, _id, _job, _queue, _origin, _state, _owner,
            _main_lane, _window_lane, _follow_up_lane, _labels, _body
        ) AS w (
            change, old_revision,
            created_at, revision, attempt, finished_at, expires_at, main_time, window_time,
            follow_up_time, id, job, queue, origin, state, owner, main_lane, window_lane,
            follow_up_lane, labels, body
        )
        WHERE old_revision IS NOT NULL AND change <> ALL (_refused)
        ON CONFLICT (id) DO UPDATE SET
            revision = excluded.revision, attempt = excluded.attempt,
            finished_at = excluded.finished_at, expires_at = excluded.expires_at,
            job = excluded.job, queue = excluded.queue, origin = excluded.origin,
            state = excluded.state, owner = excluded.owner,
            main_lane = excluded.main_lane, main_time = excluded.main_time,
            window_lane = excluded.window_lane, window_time = excluded.window_time,
            follow_up_lane = excluded.follow_up_lane, follow_up_time = excluded.follow_up_time,
            labels = excluded.labels, body = excluded.body, claim = NULL;
    END IF;

    IF _replaces_records THEN
        INSERT INTO records
        SELECT time, revision, key, kind, body
        FROM unnest(
            _record_change, _record_old_revision,
            _record_time, _record_revision, _record_key, _record_kind, _record_body
        ) AS w (change, old_revision, time, revision, key, kind, body)
        WHERE old_revision IS NOT NULL AND body IS NOT NULL AND change <> ALL (_refused)
        ON CONFLICT (key) DO UPDATE SET
            time = excluded.time, revision = excluded.revision, body = excluded.body;

        DELETE FROM records WHERE key = ANY (ARRAY(
            SELECT key FROM unnest(_record_change, _record_key, _record_body) AS w (change, key, body)
            WHERE body IS NULL AND change <> ALL (_refused)
        ));
    END IF;

    RETURN QUERY SELECT unnest(_refused);
END $$;
