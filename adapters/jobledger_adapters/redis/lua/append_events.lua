-- Adds each event whose key is new. Gives a flag for each event.

local events, EVENTS = args[1], BASE .. 'events'
-- The fields of an event in `events.append`.
local KEY, TIME, STREAM, RUN, BODY = 1, 2, 3, 4, 5

local added, seen, values = {}, {}, {}
for i, event in ipairs(events) do
  local key = event[KEY]
  added[i] = 0
  if not seen[key] and call('HEXISTS', EVENTS, key) == 0 then
    added[i], seen[key] = 1, true
    -- The run's id goes first, so that a prune finds the run's index without parsing the body.
    local member, value = event[TIME] .. key, event[RUN] .. '\0' .. event[BODY]
    push_pair(values, key, value)
    enter('stream:' .. event[STREAM], member)
    if event[RUN] ~= '' then enter('events:' .. event[RUN], member) end
    resize(event[STREAM], 1, #value)
  end
end
spread('HSET', EVENTS, values)
write_indexes()
return added
