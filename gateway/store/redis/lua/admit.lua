-- Runs the steps that steps.py packed into ARGV[1], taking their keys from KEYS in order. One reply for each step.
local LIMIT, RECORD = 0, 1
local steps, at, key, skip = ARGV[1], 1, 1, 0
local replies, listings, reply = {}, {}, ''

while at <= #steps do
  local kind = string.byte(steps, at)
  local wanted = skip == 0
  if not wanted then skip, reply = skip - 1, '' end
  if kind == LIMIT then
    local agent_limit, caller_limit, dependents
    agent_limit, caller_limit, dependents, at = unpack_from('>xddH', steps, at)
    reply = spend(KEYS[key], agent_limit, KEYS[key + 1], caller_limit)
    if reply ~= '' then skip = dependents end
    key = key + 1
  elseif kind == RECORD then
    local field, owner, keep_days, claim, listed, replica_bytes, replica
    field, owner, keep_days, claim, listed, replica_bytes, replica, at = unpack_from('>xc12c8dBBBc4', steps, at)
    if wanted then
      reply = use_record(KEYS[key], field, owner, keep_days, claim == 1, listed == 1, replica_bytes > 0 and replica or '')
    end
  else
    local owner, record, context_and_id
    owner, record, context_and_id, at = unpack_from('>xc8Bc0I4c0', steps, at)
    if record == '' then record = reply end
    if #record >= 17 and sub(record, 1, 8) == owner then
      local entries = listings[KEYS[key]] or {}
      entries[#entries + 1] = sub(record, 11, 17) .. sub(record, 9, 10) .. context_and_id
      listings[KEYS[key]] = entries
    end
    reply = ''
  end
  replies[#replies + 1], key = reply, key + 1
end

save_windows()
for list_key, entries in pairs(listings) do list_entries(list_key, entries) end
return replies
