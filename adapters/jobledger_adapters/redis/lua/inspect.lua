-- Gives the sizes, the server's time and its INFO. From a script, these are of the node that
-- holds the keys, whatever the topology.

local info = {}
for _, section in ipairs({'memory', 'persistence'}) do
  local text = redis.pcall('INFO', section)
  if type(text) == 'string' then info[#info + 1] = text end
end
return {call('HGETALL', META), call('TIME'), table.concat(info)}
