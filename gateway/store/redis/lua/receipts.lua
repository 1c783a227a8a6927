-- The receipts that receipts.py describes. Each is words with spaces between them: a batch's number, then charged keys.
local RECEIPT_SECONDS = 86400

-- Returns the batch's number, which is 0 if there is no receipt, and the rest of the words.
local function read_receipt(key)
  local number, charged = string.match(call('GET', key) or '0', '^(%d+)(.*)$')
  return tonumber(number), charged
end

local function write_receipt(key, number, charged)
  call('SET', key, format('%d %s', number, concat(charged, ' ')), 'EX', RECEIPT_SECONDS)
end
