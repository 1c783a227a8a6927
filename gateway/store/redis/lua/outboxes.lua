-- Opens every script for outboxes. An outbox is a hash, KEYS[4] or later. Its `member` is its owner and then its key.
-- Three sorted sets index the outboxes of one group:
--   KEYS[1] has those with work, by when they are due or their lease ends, whichever is later.
--   KEYS[2] has those in which a notification waits, by since when.
--   KEYS[3] has "w" and the member for each of those, and "f" and the member for each that is followed. All scores are
--   zero, so a range of text counts those of one owner.
local call = redis.call

local function place(index, member, belongs, score)
  if belongs then call('ZADD', index, score, member) else call('ZREM', index, member) end
end

-- Makes the indexes agree with the hash, which may be gone.
local function reindex(key, member)
  local due, held, since, followed = unpack(call('HMGET', key, 'due', 'held', 'since', 'followed'))
  due, held, since = due or '0', held or '0', since or '0'
  place(KEYS[1], member, tonumber(due) > 0, tonumber(held) > tonumber(due) and held or due)
  place(KEYS[2], member, tonumber(since) > 0, since)
  place(KEYS[3], 'w' .. member, tonumber(since) > 0, 0)
  place(KEYS[3], 'f' .. member, followed == '1', 0)
end

