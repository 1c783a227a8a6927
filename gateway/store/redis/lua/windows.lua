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

-- Returns the empty string, or which limit refused and the wait.
local function spend(agent_key, agent_limit, caller_key, caller_limit)
  local agent = agent_limit > 0 and open_window(agent_key)
  local caller = caller_limit > 0 and open_window(caller_key)
  local agent_wait = agent and wait_for(agent, agent_limit) or 0
  local caller_wait = caller and wait_for(caller, caller_limit) or 0
  if agent_wait > caller_wait then return pack('>BI8', 0, agent_wait) end
  if caller_wait > 0 then return pack('>BI8', 1, caller_wait) end
  if agent then agent.added = agent.added + 1 end
  if caller then caller.added = caller.added + 1 end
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
