-- Opens every script that reads the time: Redis's own, in microseconds and in UTC days.
local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local sub, format, concat = string.sub, string.format, table.concat

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]
local today = math.floor(clock[1] / 86400)

local kept_day, kept_until
local function keep_through(key, day)
  if day ~= kept_day then kept_day, kept_until = day, format('%d', (day + 1) * 86400) end
  call('EXPIREAT', key, kept_until)
end
