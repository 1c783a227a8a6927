-- Sliding 60-second limits, by the rules of windows.py. A script reads and writes each window once.
-- A window is a string: its total, then for each second the time of its latest call and its count, oldest first.
local MINUTE, BUCKET, BUCKET_BYTES = 60000000, '>I7I5', 12
local windows = {}

local function open_window(key)
  local window = windows[key]
  if not window then
    local stored = call('GET', key) or '\0\0\0\0\0'
    local total, first = unpack_from('>I5', stored)
    while first < #stored do
      local latest, calls = unpack_from(BUCKET, stored, first)
      if latest + MINUTE > now then break end
      total, first = total - calls, first + BUCKET_BYTES
    end
    window = {stored = stored, first = first, total = total, added = 0}
    windows[key] = window
  end
  return window
end

-- Microseconds until the window has room for a call.
local function wait_for(window, limit)
  local left, at = window.total + window.added, window.first
  if left < limit then return 0 end
  while at < #window.stored do
    local latest, calls = unpack_from(BUCKET, window.stored, at)
    left, at = left - calls, at + BUCKET_BYTES
    if left < limit then return latest + MINUTE - now end
  end
  return MINUTE
end

-- Spends from all limits or none. Returns the empty string, or else the longest wait and the index of its limit.
-- A quota comes with the microseconds until its period ends, and its key is a plain counter.
local function spend(limits)
  local refused, longest = 0, 0
  for index, limit in ipairs(limits) do
    local wait = 0
    if limit.ends_in == 0 then
      wait = wait_for(open_window(limit.key), limit.bound)
    elseif tonumber(call('GET', limit.key) or 0) >= limit.bound then
      wait = limit.ends_in
    end
    if wait > longest then refused, longest = index - 1, wait end
  end
  if longest > 0 then return pack('>BI8', refused, longest) end
  for _, limit in ipairs(limits) do
    if limit.ends_in == 0 then
      windows[limit.key].added = windows[limit.key].added + 1
    elseif call('INCR', limit.key) == 1 then
      -- An hour more, for a gateway whose clock is behind.
      call('EXPIRE', limit.key, format('%d', limit.ends_in / 1000000 + 3600))
    end
  end
  return ''
end

local function save_windows()
  for key, window in pairs(windows) do
    if window.added > 0 then
      local stored, last, latest, calls = window.stored, #window.stored, now, window.added
      if window.first < last then
        local before, earlier = unpack_from(BUCKET, stored, last - BUCKET_BYTES + 1)
        -- Also true after the clock went back, which keeps the buckets in order and few.
        if before >= now - now % 1000000 then
          last, latest, calls = last - BUCKET_BYTES, math.max(before, now), calls + earlier
        end
      end
      local value = pack('>I5', window.total + window.added) .. sub(stored, window.first, last)
      call('SET', key, value .. pack(BUCKET, latest, calls), 'PX', format('%d', (latest - now + MINUTE) / 1000 + 1000))
    end
  end
end
