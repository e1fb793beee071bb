-- Removes those of these runs that are expired, and counts them.

local stubs, now, ids = load(STUBS, args[1]), args[2], {}
for id, stub in pairs(stubs) do
  if stub and expired(stub, now) then ids[#ids + 1] = id end
end
remove_runs(ids, stubs)
write_run_indexes()
return #ids
