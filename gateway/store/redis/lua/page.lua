-- Reads ARGV[2] chunks of the list KEYS[1], downward from the stamp ARGV[1], purging them on the way.
-- Returns the list's total, the stamp to go on from (-1 at the end), and the chunks that mention the context ARGV[3].
local list = open_list(KEYS[1])
local chunks = call('ZREVRANGEBYSCORE', list.key, ARGV[1], '-inf', 'LIMIT', '0', ARGV[2])
local reply = {list.live, #chunks == tonumber(ARGV[2]) and first_stamp(chunks[#chunks]) - 1 or -1}
local purging = list.expired > 0
for _, chunk in ipairs(chunks) do
  if string.find(chunk, ARGV[3], 1, true) then reply[#reply + 1] = purging and purge_chunk(list, chunk) or chunk end
end
if purging then save_head(list) end
return reply
