-- The calls that count in the window KEYS[1].
return open_window(KEYS[1]).total
