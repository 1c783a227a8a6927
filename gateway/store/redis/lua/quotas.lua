-- Gives one call back to the quota at `key`.
local function refund(key)
  if tonumber(redis.call('GET', key) or 0) > 0 then redis.call('DECR', key) end
end
