-- Gives one call back to each quota in KEYS.
for _, key in ipairs(KEYS) do refund(key) end
