-- A page of an index of events or records: its members, and their values in `hash`.

local hash, field_start, command, index, from, to, limit = unpack(args)
local members, fields = call(command, INDEX .. index, from, to, 'LIMIT', 0, limit), {}
for i, member in ipairs(members) do fields[i] = field_start .. id_of(member) end
return {members, gather('HMGET', BASE .. hash, fields)}
