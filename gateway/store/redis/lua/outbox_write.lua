-- Writes the outbox KEYS[4] if its version is ARGV[1], to last for ARGV[2] seconds. Its fields follow.
local key, seconds = KEYS[4], ARGV[2]
if (call('HGET', key, 'version') or '') ~= ARGV[1] then return 0 end
call('HSETNX', key, 'member', ARGV[3])
call('HSET', key, 'version', ARGV[4], 'value', ARGV[5], 'last_day', ARGV[6], 'ticket', ARGV[7], 'due', ARGV[8],
  'since', ARGV[9], 'followed', ARGV[10])
call('EXPIRE', key, seconds)
reindex(key, call('HGET', key, 'member'))
for index = 1, 3 do
  if call('TTL', KEYS[index]) < tonumber(seconds) then call('EXPIRE', KEYS[index], seconds) end
end
return 1
