local member = call('HGET', KEYS[4], 'member')
call('DEL', KEYS[4])
if member then reindex(KEYS[4], member) end
