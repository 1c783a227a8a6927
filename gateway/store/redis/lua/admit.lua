-- Runs the steps that steps.py packed into ARGV[1], taking their keys from KEYS in order.
-- Each step has one reply, except ALL_OR_NONE, which has none.
local LIMITS, NAME, LISTED_TASK, ALL_OR_NONE, SWAP = 0, 2, 3, 4, 5
local steps, at, keys_taken = ARGV[1], 1, 0
-- How many of the next record steps do nothing, and how many only read.
local skip, read_only = 0, 0
local replies, listings, receipts = {}, {}, {}

local function next_key()
  keys_taken = keys_taken + 1
  return KEYS[keys_taken]
end

-- A receipt that already has this batch's number, or a later one, shows that the batch was cancelled.
local function next_receipt()
  local key, number = next_key()
  number, at = unpack_from('>I8', steps, at)
  receipts[key] = receipts[key] or {number = number, cancelled = read_receipt(key) >= number, charged = {}}
  return receipts[key]
end

local function limits_step()
  local limits, quota_keys, count, records = {}, {}
  count, records, at = unpack_from('>xBH', steps, at)
  for index = 1, count do
    local limit = {key = next_key()}
    limit.bound, limit.ends_in, at = unpack_from('>dd', steps, at)
    limits[index] = limit
    if limit.ends_in > 0 then quota_keys[#quota_keys + 1] = limit.key end
  end
  local receipt = #quota_keys > 0 and next_receipt()
  -- Nobody waits for the reply of a cancelled batch, so any refusal will do.
  local refusal = receipt and receipt.cancelled and pack('>BI8', 0, 1) or spend(limits)
  if refusal ~= '' then
    skip = records
  elseif receipt then
    table.insert(receipt.charged, concat(quota_keys, ' '))
  end
  return refusal
end

-- If one of the next `count` records has another owner, the steps of all of them only read.
local function all_or_none_step()
  local count
  count, at = unpack_from('>xH', steps, at)
  local ahead, key_index = at, keys_taken + 1
  for _ = 1, count do
    local kind, field, owner, text
    kind, field, owner, text, ahead = unpack_from('>Bc12c8xxxxxxxxxI4c0', steps, ahead)
    if has_other_owner(KEYS[key_index], field, owner) then read_only = count end
    key_index = key_index + (kind == LISTED_TASK and 2 or 1)
  end
end

-- `text` is a name's note, or a listed task's context digest and id.
local function record_step(kind)
  local field, owner, keep_days, claim, listed, replica_bytes, replica, text
  field, owner, keep_days, claim, listed, replica_bytes, replica, text, at = unpack_from('>xc12c8HBBBc4I4c0', steps, at)
  local key = next_key()
  local list_key = kind == LISTED_TASK and next_key()
  if skip > 0 then
    skip = skip - 1
    return ''
  end
  if read_only > 0 then
    read_only, claim, keep_days, list_key = read_only - 1, 0, 0, false
  end
  if replica_bytes == 0 then replica = '' end
  local value, made = use_record(key, field, owner, keep_days, claim == 1, listed == 1, replica)
  if kind == NAME and value ~= '' then
    if made then call('HSET', key, 'note', text) end
    return {value, call('HGET', key, 'note')}
  end
  if list_key and #value >= STAMPED_BYTES then
    local its_owner, last_day, stamp = unpack_from('>c8HI7', value)
    if its_owner == owner then
      local entries = listings[list_key] or {}
      entries[#entries + 1] = pack(ENTRY, stamp, last_day, text, #text - 8, sub(text, 9))
      listings[list_key] = entries
    end
  end
  return value
end

local function swap_step()
  local always, seconds, expected_bytes, value_bytes, start = unpack_from('>xBI4I4I4', steps, at)
  local middle = start + expected_bytes
  at = middle + value_bytes
  return swap(next_key(), always == 1, sub(steps, start, middle - 1), sub(steps, middle, at - 1), seconds)
end

while at <= #steps do
  local kind = string.byte(steps, at)
  if kind == ALL_OR_NONE then
    all_or_none_step()
  elseif kind == SWAP then
    replies[#replies + 1] = swap_step()
  else
    replies[#replies + 1] = kind == LIMITS and limits_step() or record_step(kind)
  end
end
save_windows()
for key, receipt in pairs(receipts) do
  if #receipt.charged > 0 then write_receipt(key, receipt.number, receipt.charged) end
end
for list_key, entries in pairs(listings) do list_entries(list_key, entries) end
return replies
