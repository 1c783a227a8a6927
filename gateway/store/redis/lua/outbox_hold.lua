-- Sets the lease of each outbox from KEYS[4] on, whose members are from ARGV[5] on. Returns the members that were set.
-- An outbox that has expired is still listed as due, so this is also where it leaves the indexes.
local me, ends, now, takes = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
local set = {}
for i = 4, #KEYS do
  local member, holder, held = unpack(call('HMGET', KEYS[i], 'member', 'holder', 'held'))
  if member and (holder == me or (takes and tonumber(held or '0') <= now)) then
    call('HSET', KEYS[i], 'holder', tonumber(ends) > 0 and me or '', 'held', ends)
    set[#set + 1] = ARGV[i + 1]
  end
  reindex(KEYS[i], member or ARGV[i + 1])
end
return set
