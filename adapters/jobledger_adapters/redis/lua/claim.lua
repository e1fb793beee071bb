-- Starts the due runs of some lanes, by rank and then by age, and gives their ids, their bodies as
-- they were, and their parts. One with a damaged stub only leaves its lane, and has no body.

-- `lanes` are sorted by rank, and only a body that holds `apart_mark` has a part.
local lanes, limit, due_before, worker, lease_until, claim, apart_mark = unpack(args)

-- Lua's `<` on strings follows the server's locale, and the order must be bytewise.
local function precedes(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

local queues, found = {}, 0
for _, ranked in ipairs(lanes) do
  local rank, lane = unpack(ranked)
  if found >= limit and rank > queues[#queues].rank then break end
  local members = call('ZRANGEBYLEX', INDEX .. lane, '-', due_before, 'LIMIT', 0, limit)
  if members[1] then
    queues[#queues + 1] = {lane = lane, rank = rank, members = members, taken = 0}
    found = found + #members
  end
end
if found == 0 then return {} end

local ids, sources = {}, {}
while #ids < limit do
  local source, oldest
  for _, queue in ipairs(queues) do
    local member = queue.members[queue.taken + 1]
    if member and (
      not source or queue.rank < source.rank
      or (queue.rank == source.rank and precedes(member, oldest))
    ) then
      source, oldest = queue, member
    end
  end
  if not source then break end
  source.taken = source.taken + 1
  ids[#ids + 1], sources[#sources + 1] = id_of(oldest), source.lane
end

local keys = keys_of('run:', ids)
local stubs, bodies = load(STUBS, ids), gather('MGET', nil, keys)
local taken, started_keys, new_stubs, lost = {}, {}, {}, {}
for i, id in ipairs(ids) do
  local stub = stubs[id]
  if stub == DAMAGED then
    taken[#taken + 1] = {id, '', ''}
  elseif stub and bodies[i] then
    local entries = stub[ENTRIES]
    local created, state = entries.created, 'state:' .. stub[STATE]
    leave(state, created .. id)
    tally(stub, -1)
    entries[sources[i]], entries[state] = nil, nil

    stub[STATE], stub[REVISION], stub[ATTEMPT] = 'running', stub[REVISION] + 1, stub[ATTEMPT] + 1
    stub[OWNER] = stub[ORIGIN] ~= 'reported' and worker
    entries['state:running'], entries['due:lease'] = created, lease_until
    enter('state:running', created .. id)
    enter('due:lease', lease_until .. id)
    if stub[CANCELED] and stub[OWNER] then
      entries['due:cancel'] = created
      enter('due:cancel', created .. id)
    end
    tally(stub, 1)
    push_pair(new_stubs, id, cjson.encode(stub))
    local part = string.find(bodies[i], apart_mark, 1, true) and call('GET', BASE .. 'part:' .. id)
    taken[#taken + 1], started_keys[#started_keys + 1] = {id, bodies[i], part or ''}, keys[i]
  else
    -- Evicted or deleted by hand. Left in its lane, it would hold up the runs behind it.
    lost[#lost + 1] = id
  end
end

if #taken > 0 then write_even_if_full() end
for _, key in ipairs(started_keys) do call('APPEND', key, claim) end
spread('HSET', STUBS, new_stubs)
for _, queue in ipairs(queues) do
  if queue.taken > 0 then call('ZREMRANGEBYRANK', INDEX .. queue.lane, 0, queue.taken - 1) end
end
if lost[1] then remove_runs(lost, stubs) end
write_run_indexes()
return taken
