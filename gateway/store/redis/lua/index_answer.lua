-- Adds the answer ARGV[1], of ARGV[2] bytes, to its owner's index KEYS[1], which then lasts at least ARGV[4] seconds.
-- An answer's score is the number of bytes that the owner had kept before it. The empty member's is the total so far.
-- Removes and returns the oldest answers, which no longer fit in ARGV[3] bytes.
local index, name, size = KEYS[1], ARGV[1], tonumber(ARGV[2])
local total = tonumber(redis.call('ZINCRBY', index, size, ''))
redis.call('ZADD', index, string.format('%d', total - size), name)
if redis.call('TTL', index) < tonumber(ARGV[4]) then redis.call('EXPIRE', index, ARGV[4]) end
local too_old = string.format('(%d', total - tonumber(ARGV[3]))
local dropped = redis.call('ZRANGEBYSCORE', index, '-inf', too_old)
redis.call('ZREMRANGEBYSCORE', index, '-inf', too_old)
return dropped
