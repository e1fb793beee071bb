-- Records the format if the deployment is new. Gives the format, and the latest start signal.
-- It writes nothing otherwise, so that a full server can still be opened and pruned.

local format = call('HGET', META, 'format')
if not format then
  format = args[1]
  call('HSET', META, 'format', format)
end
if format ~= args[1] then return {format, false} end
local latest = call('XREVRANGE', BASE .. 'starts', '+', '-', 'COUNT', 1)[1]
return {format, latest and latest[1] or '0-0'}
