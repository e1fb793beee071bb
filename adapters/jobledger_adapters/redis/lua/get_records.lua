return gather('HMGET', BASE .. 'records', args[1])
