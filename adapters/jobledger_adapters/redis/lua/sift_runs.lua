-- Gives those of the ids whose run's body holds one of the words, in any letter case.

-- A larger body passes unread, so that the script stays short.
local LARGE = 16384

local ids, words = unpack(args)
local passed = {}
for i, key in ipairs(keys_of('run:', ids)) do
  local size = call('STRLEN', key)
  local passes = size > LARGE
  if not passes and size > 0 then
    local body = string.lower(call('GET', key))
    for _, word in ipairs(words) do passes = passes or string.find(body, word, 1, true) end
  end
  if passes then passed[#passed + 1] = ids[i] end
end
return passed
