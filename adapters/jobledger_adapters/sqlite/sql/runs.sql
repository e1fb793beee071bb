-- name: get_runs
SELECT
    id, created_at, revision, length(CAST(run.body AS BLOB)) AS part_at,
    run.body || ifnull(part.body, '') AS body
FROM runs_$p AS run LEFT JOIN parts_$p AS part ON run_id = id
WHERE id IN (SELECT value FROM json_each(:ids)) AND (expires_at IS NULL OR expires_at > :now);

-- name: sift_runs
SELECT run.id AS body FROM runs_$p AS run
WHERE run.id IN (SELECT value FROM json_each(:ids))
    AND EXISTS (SELECT 1 FROM json_each(:words) WHERE instr(lower(run.body), value));

-- name: run_versions
SELECT json_array(id, created_at, revision, expires_at) AS body FROM runs_$p
WHERE id IN (SELECT value FROM json_each(:ids));

-- name: put_runs
INSERT INTO runs_$p (
    id, created_at, revision, job, queue, origin, state, finished_at, expires_at, owner, attempt,
    main_lane, main_time, window_lane, window_time, follow_up_lane, follow_up_time, labels, body
) $rows
ON CONFLICT (id) DO UPDATE SET
    $job revision = excluded.revision, queue = excluded.queue,
    origin = excluded.origin, state = excluded.state, finished_at = excluded.finished_at,
    expires_at = excluded.expires_at, owner = excluded.owner, attempt = excluded.attempt,
    main_lane = excluded.main_lane, main_time = excluded.main_time,
    window_lane = excluded.window_lane, window_time = excluded.window_time,
    follow_up_lane = excluded.follow_up_lane, follow_up_time = excluded.follow_up_time,
    labels = excluded.labels, body = excluded.body;

-- name: remove_parts
DELETE FROM parts_$p WHERE run_id IN (SELECT value FROM json_each(:ids));

-- name: add_parts
INSERT INTO parts_$p $rows;

-- name: remove_terms
DELETE FROM terms_$p WHERE (run_id, term) IN (
    SELECT json_extract(value, '$$[0]'), json_extract(value, '$$[1]') FROM json_each(:terms)
);

-- name: add_terms
INSERT OR IGNORE INTO terms_$p $rows;

-- name: due_runs
-- Takes the head of each lane before merging them, so the cost does not grow with the backlog.
-- `lanes` is an object that gives each lane's rank.
SELECT
    rank, main_time, id, created_at, revision, length(CAST(run.body AS BLOB)) AS part_at,
    run.body || ifnull(part.body, '') AS body
FROM (
    SELECT lane.value AS rank, head.rowid AS place
    FROM json_each(:lanes) AS lane CROSS JOIN runs_$p AS head
    WHERE head.rowid IN (
        SELECT rowid FROM runs_$p WHERE main_lane = lane.key AND main_time <= :now
        ORDER BY main_time, id LIMIT :limit
    )
    ORDER BY lane.value, head.main_time, head.id LIMIT :limit
) CROSS JOIN runs_$p AS run ON run.rowid = place LEFT JOIN parts_$p AS part ON run_id = id;

-- name: scan_runs
SELECT $time AS at, id, job, queue, origin, state, expires_at, labels AS body
FROM $tables WHERE $index AND $page;

-- name: count_start
UPDATE meta_$p SET starts = starts + 1 RETURNING starts;

-- name: get_starts
SELECT starts FROM meta_$p;
