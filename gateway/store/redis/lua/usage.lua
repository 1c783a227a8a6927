-- Adds to one day's hash, KEYS[1]. ARGV is the bound on its fields and the time it expires, then for each row its
-- field, the field to use instead once the hash is full, and its calls, refusals and time last seen.
local key, bound = KEYS[1], tonumber(ARGV[1])
for i = 3, #ARGV, 3 do
  local field = ARGV[i]
  if redis.call('HEXISTS', key, field) == 0 and redis.call('HLEN', key) >= bound then field = ARGV[i + 1] end
  local calls, refusals, last_seen = struct.unpack('>I8I8d', ARGV[i + 2])
  local stored = redis.call('HGET', key, field)
  if stored then
    local earlier_calls, earlier_refusals, seen = struct.unpack('>I8I8d', stored)
    calls, refusals, last_seen = calls + earlier_calls, refusals + earlier_refusals, math.max(last_seen, seen)
  end
  redis.call('HSET', key, field, struct.pack('>I8I8d', calls, refusals, last_seen))
end
return redis.call('EXPIREAT', key, ARGV[2])
