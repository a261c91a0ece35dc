-- One key's account: a meter, a lockout, and the debt that a change has set aside. It is stored
-- with the config that it was written under, so that any other config can take it over.
--
-- A receipt holds the account's era, which each reset and each change of config ends.

local HEADER = '^millpond/1 (%S+ %d+ %d+ %d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)(.*)$'

-- It reads "ALGORITHM[@[DAY/]SHIFT] COUNT PERIOD CAPACITY".
local function parse_config(text)
  local name, start, count, period, capacity = string.match(text, '^([%a_]+)(%S*) (%d+) (%d+) (%d+)$')
  if not make[name] then error(FOREIGN, 0) end
  count, period, capacity = tonumber(count), tonumber(period), tonumber(capacity)
  if period == 0 or max(count, period, capacity) >= EXACT then error(FOREIGN, 0) end
  -- Under a count of 0 a bucket never refills, and is kept as a window that never pays.
  local is_stopped = count == 0 and name ~= 'sliding_log' and name ~= 'sliding_counter'
  local algorithm = make[is_stopped and 'fixed_window' or name]()
  local config =
    { text = text, name = name, algorithm = algorithm, count = count, period = period, capacity = capacity, shift = 0 }
  if start ~= '' then
    local day, shift = string.match(start, '^@(%d%d?)/(%-?%d+)$')
    config.day, config.shift = tonumber(day), stored_number(shift or string.match(start, '^@(%d+)$'))
    if day and math.abs(config.shift) > 2 * DAY then error(FOREIGN, 0) end
  end
  return config
end

-- `is_string` says that the key exists, and is no sorted set or will not stay one.
local function fresh_meter(config, now, is_string)
  local meter = { config = config, now = now, is_string = is_string }
  config.algorithm.load(meter, now, 0, 0)
  return meter
end

-- The time until the meter owes at most so many tokens.
local function time_until_owing(meter, tokens)
  local algorithm = meter.config.algorithm
  return algorithm.debt(meter) > tokens and algorithm.wait(meter, tokens) or 0
end

-- Takes tokens that need not be there. Debt stops growing where its times would not be exact.
local function charge(meter, tokens, spent_at)
  local config, most = meter.config, MOST_TOKENS
  if config.algorithm.has_overdraft and config.count > 0 then
    most = min(max(floor(config.count * 50 * YEAR / config.period), config.capacity), most)
  end
  tokens = min(tokens, most - config.algorithm.debt(meter))
  if tokens > 0 then config.algorithm.take(meter, tokens, spent_at) end
end

-- The largest cost that passes now.
local function room_in(meter)
  local config = meter.config
  local owed = config.algorithm.debt(meter)
  if config.name == 'leaky_bucket' and owed > 0 then return 0 end
  return max(config.capacity - owed, 0)
end

local function time_until_room(meter, cost)
  local config = meter.config
  if config.capacity == 0 then return 0 end
  return time_until_owing(meter, config.name == 'leaky_bucket' and 0 or max(config.capacity - cost, 0))
end

-- Moves the debt to another config, token for token. What that has no room for is set aside until it
-- would have aged out, and a raise takes it back in first. An overdraft is never set aside.
local function change_config(account, new)
  local meter = account.meter
  local old, now = meter.config, meter.now
  local is_same = new.name == old.name
  local owed, credit = old.algorithm.debt(meter)
  local drained = now + time_until_owing(meter, 0)
  local overdraft = old.algorithm.has_overdraft and max(owed - old.capacity, 0) or 0
  local within = owed - overdraft

  if is_same and (new.algorithm.is_log or new.name == 'sliding_counter' and new.period == old.period) then
    -- These keep their own times, even if they then hold more than the count.
    meter.config = new
    new.algorithm.load(meter, now, new.algorithm.dump(meter))
  else
    local opened = is_same and new.name == 'first_hit_window' and meter.opened or now
    meter = fresh_meter(new, now, true)
    if now < opened + new.period then charge(meter, min(within, new.capacity), opened) end
  end
  local stays = new.algorithm.debt(meter)
  local raise = new.period > old.period and account.aside or new.capacity - old.capacity
  local back = max(min(account.aside, new.capacity - stays, raise), 0)
  charge(meter, back, max(min(now, account.aside_until - new.period), 0))
  charge(meter, overdraft)
  if new.algorithm.is_bucket and meter.owed > 0 then meter.credit = scale(credit, new.period, old.period) end

  if within > stays then
    account.aside_until = max(account.aside > back and account.aside_until or 0, drained)
  end
  account.aside = min(account.aside - back + within - stays, MOST_TOKENS)
  account.meter, account.era, account.is_changed = meter, account.era + 1, true
end

-- The header and, if the key is a sorted set, its first members. The expected type is tried first.
local function read_header(key, expects_set)
  if not expects_set then
    local text = redis.pcall('GET', key)
    if type(text) ~= 'table' then return text end
  end
  local members = redis.pcall('ZRANGE', key, 0, 1, 'WITHSCORES')
  if not members.err then return members[1], members end
  if not string.find(members.err, 'WRONGTYPE', 1, true) then error(members.err, 0) end
  if redis.call('TYPE', key).ok ~= 'string' then error(FOREIGN, 0) end
  return redis.call('GET', key)
end

-- The words that may follow a header's numbers.
local function read_words(account, meter, text)
  for word in string.gmatch(text, '%S+') do
    local name, value = string.match(word, '^(%a+)=(.*)$')
    if name == 'era' then
      account.era = stored_number(value)
    elseif name == 'own' then
      account.own = string.gsub(value, ',', ' ')
    elseif name == 'expired' then
      meter.expired = stored_number(value)
    elseif name == 'nodes' then
      meter.last_node = stored_number(value)
    elseif name == 'records' then
      meter.loose = {}
      for time, cost in string.gmatch(value, '(%d+):(%d+)') do
        table.insert(meter.loose, { time = stored_number(time), cost = stored_number(cost) })
      end
    else
      error(FOREIGN, 0)
    end
  end
end

-- `config` is for a key that has no account yet.
local function read_account(key, config)
  local header, members = read_header(key, config.algorithm.is_log)
  local account = { key = key, header = header, locked_until = 0, aside = 0, aside_until = 0, era = 0 }
  if not header then
    account.meter = fresh_meter(config, now)
    return account
  end
  local text, at, a, b, locked_until, aside, aside_until, words = string.match(header, HEADER)
  at = stored_number(at)
  -- If the server's clock has gone back, time stands still for the key.
  local meter = { config = config, now = max(now, at), is_string = not members }
  if words ~= '' then read_words(account, meter, words) end
  if text ~= config.text then
    -- Version 0.1 marked a key's own quota with a zero before the count.
    local unmarked, marks = string.gsub(text, '^(%S+) 0(%d)', '%1 %2')
    account.own, meter.config = marks > 0 and unmarked or account.own, parse_config(unmarked)
  end
  local algorithm = meter.config.algorithm
  if (algorithm.is_log or false) ~= (members ~= nil or meter.loose ~= nil) then error(FOREIGN, 0) end
  account.is_set = members ~= nil
  if members then meter.key, meter.first_record = key, members[3] and { members[3], members[4] } end
  algorithm.load(meter, at, stored_number(a), stored_number(b))
  account.meter, account.locked_until, account.aside_until = meter, stored_number(locked_until), stored_number(aside_until)
  if meter.now < account.aside_until then account.aside = stored_number(aside) end
  return account
end

-- A call's config, and whether it is a plan: one that the call brings, which has a "+" before it.
local function parse_argument(text)
  local is_plan = string.byte(text) == 43
  return parse_config(is_plan and string.sub(text, 2) or text), is_plan
end

-- Puts the debt under the call's plan, or else the key's own quota or the limiter's.
local function judge_under(account, config, is_plan)
  local text = not is_plan and account.own or config.text
  if text == account.meter.config.text then return end
  if text ~= config.text then config = parse_config(text) end
  if account.header then return change_config(account, config) end
  account.meter = fresh_meter(config, now)
end

-- The key's nine numbers for the reply.
local function report_account(account, verdict, taken, cost)
  local meter = account.meter
  local room = room_in(meter)
  account.reset = time_until_owing(meter, 0)
  return {
    verdict,
    taken,
    meter.config.name == 'leaky_bucket' and min(room, 1) or room,
    verdict == LATER and time_until_room(meter, cost) or 0,
    time_until_room(meter, room + 1),
    meter.config.capacity > 0 and account.reset or 0,
    max(account.locked_until - meter.now, 0),
    meter.now,
    account.era,
  }
end

local function write_account(account)
  local meter = account.meter
  local config, now = meter.config, meter.now
  local function header_of(words)
    if account.era > 0 then words = words .. ' era=' .. digits(account.era) end
    if account.own then words = words .. ' own=' .. string.gsub(account.own, ' ', ',') end
    local a, b = config.algorithm.dump(meter)
    return string.format(
      IS_64_BIT and 'millpond/1 %s %d %d %d %d %d %d%s' or 'millpond/1 %s %.0f %.0f %.0f %.0f %.0f %.0f%s',
      config.text, now, a, b, account.locked_until, account.aside, account.aside_until, words)
  end
  local life = max(account.reset, account.locked_until - now, account.aside_until - now, account.own and YEAR or 0)
  -- Overwriting a long log would block the server while it is freed. That is still what happens for a
  -- user who may not run UNLINK.
  local key = account.key
  if account.is_set and meter.is_string and redis.call('ZCARD', key) > MOST_REMOVED and can_delete(key) then
    fail_if_full(key)
    redis.pcall('UNLINK', key)
  end
  if config.algorithm.is_log then
    config.algorithm.write(key, meter, header_of, account.header, expiry_after(life))
  else
    redis.call('SET', key, header_of(''), 'PX', expiry_after(life))
  end
end

