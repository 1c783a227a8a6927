-- Writes the record ARGV[2] to the field ARGV[1] of KEYS[1], with the note ARGV[3] if given, unless one is there.
-- Returns the record that is there afterwards.
local key, field, value = KEYS[1], ARGV[1], ARGV[2]
local owner, last_day = unpack_from('>c8H', value)
local standing = use_record(key, field, owner, last_day - today, false, false, '')
if standing ~= '' then return standing end
write_record(key, field, value, last_day, call('HGET', key, ''))
if ARGV[3] then call('HSET', key, 'note', ARGV[3]) end
return value
