-- The sliding log, in a sorted set. The two stored numbers are the running total of all costs, and
-- the time of the newest record. The set has three kinds of member:
--
--   score          name
--   -1             the header
--   TIME           a record: the running total before it, less the refunds at or after its time
--   2^52 + INDEX   "INDEX=SUM": a node in the tree of refunds
--
-- A record's cost is the difference of two totals, so any cost is one record, and the requests of
-- one microsecond share one. No record is empty.
--
-- A refund raises the totals of its record and of all older ones. They are not renamed, as there may
-- be very many. Refunds go into a Fenwick tree over time instead: with LOW the lowest set bit of
-- INDEX, a node sums those whose time + 1 is from INDEX up to INDEX + LOW. Adding a refund, or
-- summing all since a time, visits at most one node for each bit of the period.
--
-- A few records are kept loose, in the header: those that a change of quota dates back, and all of
-- them while the key is still a string, which a migrating slot forces.

function make.sliding_log()
  local log = { is_log = true }
  local NODES, MOST_LOOSE = EXACT, 16

  -- Totals wrap at 2^52, far above what one period can hold.
  local function cost_between(before, after)
    return (after - before) % EXACT
  end

  -- The lowest set bit of `index`, which is at least `bit`.
  local function lowest_bit(index, bit)
    while fmod(index, 2 * bit) == 0 do bit = 2 * bit end
    return bit
  end

  -- The index, sum and name of the first node at or after `index`.
  local function next_node(key, index)
    local name = redis.call('ZRANGEBYSCORE', key, digits(NODES + index), '+inf', 'LIMIT', 0, 1)[1]
    if not name then return end
    local at, sum = string.match(name, '^(%d+)=(%d+)$')
    return stored_number(at), stored_number(sum), name
  end

  local function refunded_since(meter, time)
    local index, bit, total = time + 1, 1, 0
    while index <= meter.last_node do
      local at, sum = next_node(meter.key, index)
      if not at then break end
      while index <= at do
        if index == at then total = (total + sum) % EXACT end
        bit = lowest_bit(index, bit)
        index = index + bit
      end
    end
    return total
  end

  -- No sum starts before the oldest record, so the nodes before that are left out.
  local function add_refund(meter, time, tokens)
    local index, bit = time + 1, 1
    meter.last_node = max(meter.last_node, index)
    while index > meter.oldest do
      local at, sum, name = next_node(meter.key, index)
      sum = ((at == index and sum or 0) + tokens) % EXACT
      redis.call('ZADD', meter.key, digits(NODES + index), digits(index) .. '=' .. digits(sum))
      if at == index then redis.call('ZREM', meter.key, name) end
      bit = lowest_bit(index, bit)
      index = index - bit
    end
  end

  -- The running total before a record, and its time.
  local function read_record(meter, name, score)
    local time = tonumber(score)
    return (stored_number(string.match(name, '^%d+$')) + refunded_since(meter, time)) % EXACT, time
  end

  local function records_from(meter, time, count)
    return redis.call('ZRANGEBYSCORE', meter.key, digits(time), digits(NODES), 'WITHSCORES', 'LIMIT', 0, count)
  end

  -- Loading it again, under a longer period, brings back no record that had expired.
  function log.load(meter, _, total, newest)
    local horizon, loose = max(meter.now - meter.config.period, -1), {}
    for _, record in ipairs(meter.loose or loose) do
      if record.time > horizon then loose[#loose + 1] = record end
    end
    meter.loose, meter.total, meter.newest, meter.in_set = loose, total, newest, 0
    meter.expired, meter.last_node = max(horizon, meter.expired or -1), meter.last_node or 0
    local oldest = meter.first_record
    meter.has_expired = meter.key and not (oldest and tonumber(oldest[2]) > meter.expired)
    if not meter.key or newest <= meter.expired then return end
    if meter.has_expired then oldest = records_from(meter, meter.expired + 1, 1) end
    if oldest[1] and tonumber(oldest[2]) < NODES then
      meter.oldest_name, meter.base, meter.oldest = oldest[1], read_record(meter, oldest[1], oldest[2])
      meter.in_set = cost_between(meter.base, total)
    end
  end

  function log.dump(meter)
    return meter.total, meter.newest
  end

  function log.debt(meter)
    local owed = meter.in_set
    for _, record in ipairs(meter.loose) do owed = owed + record.cost end
    return owed, 0
  end

  -- Past the bound, the record that is delayed least by it joins the next one.
  local function add_loose(loose, time, cost)
    local place = #loose + 1
    while place > 1 and loose[place - 1].time > time do place = place - 1 end
    if place > 1 and loose[place - 1].time == time then
      loose[place - 1].cost = loose[place - 1].cost + cost
      return
    end
    table.insert(loose, place, { time = time, cost = cost })
    if #loose <= MOST_LOOSE then return end
    local function delay(index) return (loose[index + 1].time - loose[index].time) * loose[index].cost end
    local least = 1
    for index = 2, MOST_LOOSE do
      if delay(index) < delay(least) then least = index end
    end
    local merged = table.remove(loose, least)
    loose[least].cost = loose[least].cost + merged.cost
  end

  function log.take(meter, tokens, spent_at)
    local time = spent_at or meter.now
    if meter.is_string or time < meter.now then return add_loose(meter.loose, time, tokens) end
    if meter.in_set == 0 then meter.base, meter.oldest = meter.total, time end
    if meter.in_set == 0 or meter.newest < time then meter.new_record, meter.newest = meter.total, time end
    meter.total, meter.in_set = (meter.total + tokens) % EXACT, meter.in_set + tokens
  end

  function log.refund(meter, tokens, at)
    for index, record in ipairs(meter.loose) do
      if record.time == at then
        record.cost = record.cost - tokens
        if record.cost <= 0 then table.remove(meter.loose, index) end
        return
      end
    end
    if meter.in_set == 0 or at < meter.oldest then return end
    local key, found = meter.key, records_from(meter, at, 2)
    if tonumber(found[2]) ~= at then return end
    local before = read_record(meter, found[1], at)
    local cost = cost_between(before, found[3] and read_record(meter, found[3], found[4]) or meter.total)
    local total, newest = meter.total, meter.newest
    tokens = min(tokens, cost)
    fail_if_full(key)
    if not found[3] then
      total = (total - tokens) % EXACT
    elseif tokens < cost or at > meter.oldest then
      add_refund(meter, at, tokens)
    end
    if tokens == cost then
      if not found[3] then
        local previous = redis.call('ZRANK', key, found[1]) - 1
        newest = max(tonumber(redis.call('ZRANGE', key, previous, previous, 'WITHSCORES')[2]), 0)
      end
      redis.call('ZREM', key, found[1])
    end
    meter.first_record = nil
    log.load(meter, at, total, newest)
  end

  -- The time of the record in the set that brings the cost since the oldest one to `cost`.
  local function time_of_cost(meter, cost)
    if cost == 1 then return meter.oldest end
    if cost == meter.in_set or meter.new_record and cost > cost_between(meter.base, meter.new_record) then
      return meter.newest
    end
    -- Each record holds at least one token, which bounds the search.
    local low, time = redis.call('ZRANK', meter.key, meter.oldest_name), meter.oldest
    local high = min(low + cost, redis.call('ZCARD', meter.key)) - 1
    while low < high do
      local middle = ceil((low + high) / 2)
      local name, score = unpack(redis.call('ZRANGE', meter.key, middle, middle, 'WITHSCORES'))
      if tonumber(score) < NODES and cost_between(meter.base, (read_record(meter, name, score))) < cost then
        low, time = middle, tonumber(score)
      else
        high = middle - 1
      end
    end
    return time
  end

  -- It tries letting each number of loose records expire, with enough of the set's to make up the rest.
  function log.wait(meter, tokens)
    local cost, time, best = log.debt(meter) - tokens, 0, math.huge
    for index = 0, #meter.loose do
      if index > 0 then cost, time = cost - meter.loose[index].cost, meter.loose[index].time end
      if time < best and cost <= meter.in_set then
        best = min(best, max(time, cost > 0 and time_of_cost(meter, cost) or 0))
      end
    end
    return best + meter.config.period - meter.now
  end

  -- The names of a batch of expired records, and of one of expired nodes.
  local function expired_members(meter)
    local function batch(base)
      local last = digits(base + meter.expired)
      return redis.call('ZRANGEBYSCORE', meter.key, digits(base), last, 'LIMIT', 0, MOST_REMOVED)
    end
    local names, nodes = meter.has_expired and batch(0) or {}, meter.last_node > 0 and batch(NODES) or {}
    for _, name in ipairs(nodes) do names[#names + 1] = name end
    if #nodes < MOST_REMOVED and meter.last_node <= meter.expired then meter.last_node = 0 end
    return names
  end

  -- `header_of` gives the header for the meter as it then is, with these words at its end.
  function log.write(key, meter, header_of, old_header, expiry)
    local members, stale, words = {}, expired_members(meter), ''
    if meter.is_string and can_delete(key) then
      -- A string must be deleted before it can become a set. Unlike DEL, this fails if the server is full.
      redis.call('SET', key, '')
      redis.call('DEL', key)
      for index, record in ipairs(meter.loose) do
        members[2 * index - 1], members[2 * index] = digits(record.time), digits(meter.total)
        meter.total, meter.newest = meter.total + record.cost, record.time
      end
      meter.is_string, meter.loose = false, {}
    elseif meter.new_record then
      members = { digits(meter.now), digits(meter.new_record) }
    end
    if meter.is_string or meter.loose[1] then words = ' records=' end
    for _, record in ipairs(meter.loose) do
      words = words .. digits(record.time) .. ':' .. digits(record.cost) .. ','
    end
    if meter.expired > max(meter.now - meter.config.period, -1) then
      words = words .. ' expired=' .. digits(meter.expired)
    end
    if meter.last_node > 0 then words = words .. ' nodes=' .. digits(meter.last_node) end
    local header = header_of(words)
    if meter.is_string then return redis.call('SET', key, header, 'PX', expiry) end

    redis.call('ZADD', key, -1, header, unpack(members))
    if meter.key and header ~= old_header then stale[#stale + 1] = old_header end
    if stale[1] then redis.call('ZREM', key, unpack(stale)) end
    redis.call('PEXPIRE', key, expiry)
  end

  return log
end

