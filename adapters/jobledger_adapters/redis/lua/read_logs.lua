-- Gives how many lines a log has dropped, the number of its last line, and a page of lines.

local id, after, limit, now = unpack(args)
local stub, head = load(STUBS, {id})[id], load(HEADS, {id})[id]
if not (stub and head) or expired(stub, now) then return {0, 0, {}} end

local key, last = BASE .. 'log:' .. id, tonumber(head[LAST])
local dropped = last - call('LLEN', key)
if after >= last or limit < 1 then return {dropped, last, {}} end
local first = math.max(after - dropped, 0)
return {dropped, last, call('LRANGE', key, first, first + limit - 1)}
