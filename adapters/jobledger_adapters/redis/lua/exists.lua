return call('HEXISTS', META, 'format')
