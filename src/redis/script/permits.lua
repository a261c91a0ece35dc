-- Requests in flight, in a sorted set. A permit's score is the end of its lease, and its name is
-- "COST:ID". The header has the score -1, and holds the sum of the costs.

-- The sum of the costs that are held, and the names of permits whose leases have ended. If there
-- are very many of those, the rest count until later calls have removed them.
local function read_permits(key)
  local lapsed = redis.pcall('ZRANGEBYSCORE', key, '-inf', digits(now), 'LIMIT', 0, 1 + MOST_REMOVED)
  if lapsed.err then error(string.find(lapsed.err, 'WRONGTYPE', 1, true) and FOREIGN or lapsed.err, 0) end
  if not lapsed[1] and redis.call('ZCARD', key) == 0 then return 0, lapsed end
  local held = stored_number(string.match(table.remove(lapsed, 1) or '', '^millpond/1 permits (%d+)$'))
  for _, name in ipairs(lapsed) do
    held = held - stored_number(string.match(name, '^(%d+):'))
  end
  return held, lapsed
end

-- Gives the permit a new lease, or with no `lease_time` removes it. Either can be repeated.
local function write_permit(key, held, lapsed, name, cost, lease_time)
  if lapsed[1] then redis.call('ZREM', key, unpack(lapsed)) end
  if lease_time then
    held = held + cost * redis.call('ZADD', key, digits(now + lease_time), name)
  else
    held = held - cost * redis.call('ZREM', key, name)
  end
  local last_end = tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or -1
  redis.call('ZREMRANGEBYSCORE', key, -1, -1)
  if last_end < 0 then return end
  redis.call('ZADD', key, -1, 'millpond/1 permits ' .. digits(held))
  redis.call('PEXPIRE', key, expiry_after(max(last_end - now, 0)))
end

-- Nobody knows when a place comes free, so the times are a second.
local function report_permits(verdict, taken, free, held)
  local time = (held > 0 or verdict == LATER) and 1e6 or 0
  return { verdict, taken, free, time, time, time, 0, now, 0 }
end

