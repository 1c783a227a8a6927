-- Cancels the batch whose number is ARGV[1]. KEYS[1] is its receipt, and the other keys are those that it may charge.
local number = tonumber(ARGV[1])
local stored, charged = read_receipt(KEYS[1])
if stored == number then
  for key in string.gmatch(charged, '%S+') do refund(key) end
end
if stored <= number then write_receipt(KEYS[1], number, {}) end
