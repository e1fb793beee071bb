-- A page of an index of runs: its members, their stubs and their labels.

local command, index, from, to, limit = unpack(args)
local members, ids = call(command, INDEX .. index, from, to, 'LIMIT', 0, limit), {}
for i, member in ipairs(members) do ids[i] = id_of(member) end
return {members, gather('HMGET', STUBS, ids), gather('MGET', nil, keys_of('labels:', ids))}
