return gather('MGET', nil, keys_of('run:', args[1]))
