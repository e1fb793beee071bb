return call('HGETALL', TALLY)
