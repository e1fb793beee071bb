-- Bodies are text, since jsonb reorders keys and refuses \u0000. Whatever is compared is collated
-- as "C", that is bytewise, whatever the database's language.

-- One row.
CREATE TABLE ledger_meta (format integer NOT NULL, migration integer NOT NULL);

CREATE TABLE runs (
    created_at bigint NOT NULL,
    revision bigint NOT NULL,
    attempt bigint NOT NULL,
    finished_at bigint,
    expires_at bigint,
    main_time bigint,
    window_time bigint,
    follow_up_time bigint,
    id text COLLATE "C" PRIMARY KEY,
    job text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    origin text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    owner text COLLATE "C",
    main_lane text COLLATE "C",
    window_lane text COLLATE "C",
    follow_up_lane text COLLATE "C",
    labels text NOT NULL,
    body text NOT NULL,
    -- Set from a claim until the next commit. It applies on top of the body.
    claim text
) WITH (
    -- Dead entries gather at the head of a lane, where every claim must step over them, so the
    -- vacuum must not wait for a share of the whole history to die.
    autovacuum_vacuum_scale_factor = 0.02,
    vacuum_index_cleanup = on
);

-- Every ordered index is partial, if need be by a condition that always holds. Only the query that
-- it is meant for implies that condition, so no statistics can lead another query to it.
CREATE INDEX runs_by_created ON runs (created_at, id) WHERE id <> '';
CREATE INDEX runs_by_state ON runs (state, created_at, id) WHERE state IS NOT NULL;
CREATE INDEX runs_by_job ON runs (job, created_at, id) WHERE job IS NOT NULL;
CREATE INDEX runs_by_finished ON runs (finished_at, id) WHERE finished_at IS NOT NULL;
CREATE INDEX runs_by_main ON runs (main_lane, main_time, id) WHERE main_lane IS NOT NULL;
CREATE INDEX runs_by_window ON runs (window_lane, window_time, id) WHERE window_lane IS NOT NULL;
CREATE INDEX runs_by_follow_up ON runs (follow_up_lane, follow_up_time, id)
    WHERE follow_up_lane IS NOT NULL;

-- A count is the sum of its rows, of which there are as many as transactions ever changed it at
-- once. The free space keeps their updates out of the indexes.
CREATE TABLE tallies (
    slot bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    runs bigint NOT NULL,
    job text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    origin text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL
) WITH (fillfactor = 20);

CREATE INDEX tallies_by_name ON tallies (job, queue, origin, state);

CREATE TABLE logs (
    dropped bigint NOT NULL,
    last bigint NOT NULL,
    run_id text COLLATE "C" PRIMARY KEY,
    token text NOT NULL
) WITH (fillfactor = 80);

-- The lines of one append, numbered from `first` to `last`, with a newline between them.
CREATE TABLE chunks (
    first bigint NOT NULL,
    last bigint NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    lines text NOT NULL,
    PRIMARY KEY (run_id, last)
);

CREATE TABLE events (
    time bigint NOT NULL,
    key text COLLATE "C" PRIMARY KEY,
    stream text COLLATE "C" NOT NULL,
    run_id text COLLATE "C",
    body text NOT NULL
);

CREATE INDEX events_by_stream ON events (stream, time, key) WHERE stream IS NOT NULL;
CREATE INDEX events_by_run ON events (run_id, time, key) WHERE run_id IS NOT NULL;

CREATE TABLE records (
    time bigint NOT NULL,
    revision bigint NOT NULL,
    -- kind:id
    key text COLLATE "C" PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    body text NOT NULL
);

CREATE INDEX records_by_time ON records (kind, time, key) WHERE kind IS NOT NULL;
