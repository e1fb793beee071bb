-- name: purge_lines
DELETE FROM lines_$p WHERE rowid IN (
    SELECT line.rowid FROM runs_$p CROSS JOIN lines_$p AS line ON run_id = id
    WHERE id IN (SELECT value FROM json_each(:ids)) AND expires_at <= :now LIMIT :limit
);

-- name: purge_runs
DELETE FROM runs_$p WHERE id IN (SELECT value FROM json_each(:ids)) AND expires_at <= :now;

-- name: tally
SELECT json_array(json_array(job, queue, origin, state), runs) AS body FROM tallies_$p;

-- name: sizes
SELECT json_array(kind, items, bytes) AS body FROM sizes_$p;
