CREATE OR REPLACE FUNCTION get_records(_keys text[]) RETURNS SETOF text :settings AS $$
BEGIN
    RETURN QUERY SELECT body FROM records WHERE key = ANY (_keys);
END $$;

-- The records of one kind that lie before (_time, _id), back to the time _end.
CREATE OR REPLACE FUNCTION scan_records(
    _kind text, _time bigint, _id text, _end bigint, _limit bigint
) RETURNS SETOF text :settings AS $$
BEGIN
    RETURN QUERY
    SELECT body FROM records
    WHERE kind = _kind AND (time, key) < (_time, _kind || ':' || _id) AND time >= _end
    ORDER BY time DESC, key DESC LIMIT _limit;
END $$;
