-- Ownership records, as the fields of small hashes.
-- A value is the owner (8 bytes) and the last day (2), then the stamp of a listed task (7) and the replica (4), if any.
-- The field with the empty name holds the day of the hash's next sweep, and the last day of the hash itself.
local SWEEP_DAYS, FIELD_BYTES, STAMPED_BYTES = 3, 12, 17
local next_stamp = now

local function sweep_bucket(key)
  local fields = call('HGETALL', key)
  for i = 1, #fields, 2 do
    if #fields[i] == FIELD_BYTES and unpack_from('>H', fields[i + 1], 9) < today then call('HDEL', key, fields[i]) end
  end
end

local function write_record(key, field, value, last_day, upkeep)
  local sweep_day, bucket_day = today + SWEEP_DAYS, 0
  if upkeep then sweep_day, bucket_day = unpack_from('>HH', upkeep) end
  local due = sweep_day <= today
  if not due and last_day <= bucket_day then return call('HSET', key, field, value) end
  if due then sweep_day = today + SWEEP_DAYS end
  call('HSET', key, '', pack('>HH', sweep_day, last_day > bucket_day and last_day or bucket_day), field, value)
  if last_day > bucket_day then keep_through(key, last_day) end
  if due then sweep_bucket(key) end
end

local function has_other_owner(key, field, owner)
  local value = call('HGET', key, field)
  return value and sub(value, 1, 8) ~= owner and unpack_from('>H', value, 9) >= today
end

-- Returns the record's value, or the empty string if there is none, and whether this use made it.
local function use_record(key, field, owner, keep_days, claim, listed, replica)
  local found = call('HMGET', key, field, '')
  local value, last_day, rest = found[1], -1, ''
  if value then last_day = unpack_from('>H', value, 9) end
  if last_day >= today then
    if sub(value, 1, 8) ~= owner then return value end
    rest = sub(value, 11)
  elseif not claim then
    return ''
  elseif listed then
    -- Each claim adds a microsecond and takes longer than that, so the next script's stamps are larger.
    rest, next_stamp = pack('>I7', next_stamp), next_stamp + 1
  end
  if claim and (#rest == 0 or #rest == 7) then rest = rest .. replica end
  local made = last_day < today
  if last_day < today + keep_days then last_day = today + keep_days end
  local used = pack('>c8Hc0', owner, last_day, rest)
  if used ~= value then write_record(key, field, used, last_day, found[2]) end
  return used, made
end
