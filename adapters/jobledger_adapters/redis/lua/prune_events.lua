-- Removes the oldest events of a stream, and counts them.

local stream, before, limit = unpack(args)
local EVENTS, index = BASE .. 'events', INDEX .. 'stream:' .. stream

local members, keys = call('ZRANGEBYLEX', index, '-', before, 'LIMIT', 0, limit), {}
if #members == 0 then return 0 end
for i, member in ipairs(members) do keys[i] = id_of(member) end
for i, value in ipairs(gather('HMGET', EVENTS, keys)) do
  local run = value and string.match(value, '^%Z+')
  if run then leave('events:' .. run, members[i]) end
  resize(stream, -1, value and -#value or 0)
end
call('ZREMRANGEBYRANK', index, 0, #members - 1)
spread('HDEL', EVENTS, keys)
write_indexes()
return #members
