-- One key's account: a meter, a lockout, and debt that a lowered quota has no room for. It is stored
-- with the terms that it was written under, so that any other terms can take it over.

local HEADER = '^millpond/1 (%S+ %d+ %d+ %d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'

local function parse_terms(text)
  local name, count, period, capacity = string.match(text, '^(%S+) (%d+) (%d+) (%d+)$')
  local terms = {
    text = text,
    name = name,
    algorithm = algorithms[name],
    count = tonumber(count),
    period = tonumber(period),
    capacity = tonumber(capacity),
  }
  local is_in_range = terms.period > 0 and max(terms.count, terms.period, terms.capacity) < EXACT
  if not (terms.algorithm and is_in_range and (terms.count > 0 or name == 'fixed_window')) then
    error(FOREIGN, 0)
  end
  return terms
end

local function fresh_meter(terms, now)
  local meter = { terms = terms, now = now }
  terms.algorithm.load(meter, now, 0, 0)
  return meter
end

-- The time until the meter owes at most so many tokens.
local function time_until_owing(meter, tokens)
  local algorithm = meter.terms.algorithm
  return algorithm.debt(meter) > tokens and algorithm.wait(meter, tokens) or 0
end

local function take(meter, tokens)
  if tokens > 0 then meter.terms.algorithm.take(meter, tokens) end
end

-- Carries the debt over to other terms. What they have no room for is set aside until the old terms
-- would have forgotten it, and comes back if the quota is raised, so going to and fro forgives nothing.
local function change_terms(account, terms)
  local meter = account.meter
  local old, now = meter.terms, meter.now
  local revealed = min(account.excess, max(terms.capacity - old.capacity, 0))
  account.excess, account.is_changed = account.excess - revealed, true

  -- A window can owe more than its count, and is none the worse for it once the period is over.
  if terms.name == old.name and terms.period == old.period and not terms.algorithm.is_bucket then
    meter.terms = terms
    return take(meter, revealed)
  end

  local owed, credit = old.algorithm.debt(meter)
  local hidden = owed + revealed - terms.capacity
  if hidden > 0 then
    account.excess = min(account.excess + hidden, MOST_TOKENS)
    account.excess_until = max(account.excess_until, now + time_until_owing(meter, 0))
  end
  -- A leaky bucket that owes anything admits nothing, so it counts as drained.
  if old.name == 'leaky_bucket' and terms.name ~= old.name and owed > 0 then
    owed, credit = terms.capacity, 0
  end
  account.meter, account.is_rebuilt = fresh_meter(terms, now), true
  take(account.meter, min(owed + revealed, terms.capacity))
  if terms.algorithm.is_bucket then account.meter.credit = scale(credit, terms.period, old.period) end
end

-- The header, and whether it heads a log. The type that the terms expect is tried first.
local function read_header(key, expects_log)
  if not expects_log then
    local text = redis.pcall('GET', key)
    if type(text) ~= 'table' then return text, false end
  end
  local first = redis.pcall('ZRANGE', key, 0, 0)
  if not first.err then return first[1], true end
  if not string.find(first.err, 'WRONGTYPE', 1, true) then error(first.err, 0) end
  if redis.call('TYPE', key).ok ~= 'string' then error(FOREIGN, 0) end
  return redis.call('GET', key), false
end

local function stored_number(text)
  local number = tonumber(text)
  if number >= 2 * EXACT then error(FOREIGN, 0) end
  return number
end

local function read_account(key, terms, now)
  local header, is_log = read_header(key, terms.algorithm == log)
  if not header then
    return { key = key, meter = fresh_meter(terms, now), locked_until = 0, excess = 0, excess_until = 0 }
  end
  local text, at, a, b, locked_until, excess, excess_until = string.match(header, HEADER)
  if not text then error(FOREIGN, 0) end
  local stored = text == terms.text and terms or parse_terms(text)
  if is_log ~= (stored.algorithm == log) then error(FOREIGN, 0) end

  -- If the server's clock has gone back, time stands still for the key.
  at, excess_until = stored_number(at), stored_number(excess_until)
  local meter = { key = key, terms = stored, now = max(now, at) }
  stored.algorithm.load(meter, at, stored_number(a), stored_number(b))
  local account = {
    key = key,
    meter = meter,
    locked_until = stored_number(locked_until),
    excess = meter.now < excess_until and stored_number(excess) or 0,
    excess_until = excess_until,
  }
  if stored ~= terms then change_terms(account, terms) end
  return account
end

-- The key outlives everything in it by `slack` milliseconds.
local function write_account(account, reset, slack)
  local key, meter = account.key, account.meter
  local terms, now = meter.terms, meter.now
  local a, b = terms.algorithm.dump(meter)
  local header = string.format('millpond/1 %s %.0f %.0f %.0f %.0f %.0f %.0f',
    terms.text, now, a, b, account.locked_until, account.excess, account.excess_until)
  local life = max(reset, account.locked_until - now, account.excess_until - now)
  local expiry = digits(ceil(life / 1000) + slack)
  if terms.algorithm ~= log then
    redis.call('SET', key, header, 'PX', expiry)
    return
  end
  if account.is_rebuilt then redis.call('DEL', key) end
  write_log(key, meter, header)
  redis.call('PEXPIRE', key, expiry)
end

