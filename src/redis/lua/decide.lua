-- Decides on every key in KEYS, all or nothing. Nothing is written until every key has been read.
--
-- ARGV[1]  "take"; "check", which takes nothing but may start a lockout; or "peek"
-- ARGV[2]  the time, or "" for the server's
-- Then for each key: its terms, its lockout, the cost, and the most to take if more is there.
--
-- The reply has seven numbers for each key: the verdict, the tokens taken, what remains, the times
-- until the cost passes, until more remains and until all is back, and what is left of a lockout.
-- All but the last leave the lockout out of account. If a key holds something else, the reply is
-- that key's position alone, from 0.

local ALLOWED, LATER, NEVER = 0, 1, 2

local mode, now, slack = ARGV[1], tonumber(ARGV[2]), 1000
if now then
  -- Keys expire by the server's clock, which a clock that is passed in need not keep up with.
  slack = 3600 * 1000
else
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- The largest cost that passes now.
local function room_in(meter)
  local terms = meter.terms
  local owed = terms.algorithm.debt(meter)
  if terms.name == 'leaky_bucket' and owed > 0 then return 0 end
  return max(terms.capacity - owed, 0)
end

local function time_until_room(meter, cost)
  local terms = meter.terms
  return time_until_owing(meter, terms.name == 'leaky_bucket' and 0 or max(terms.capacity - cost, 0))
end

local accounts, reply, position = {}, {}, 0

local function judge_all()
  local all_pass = true
  for index, key in ipairs(KEYS) do
    position = index - 1
    local first = 4 * index - 1
    local terms = parse_terms(ARGV[first])
    local lockout, cost = tonumber(ARGV[first + 1]), tonumber(ARGV[first + 2])
    local account = read_account(key, terms, now)
    local meter = account.meter
    local room = room_in(meter)
    account.verdict = cost <= room and ALLOWED or cost <= terms.capacity and LATER or NEVER
    account.cost = cost
    account.offer = min(room, tonumber(ARGV[first + 3]))
    if account.verdict == LATER and lockout > 0 and account.locked_until <= meter.now and mode ~= 'peek' then
      account.locked_until, account.is_changed = meter.now + lockout, true
    end
    all_pass = all_pass and (cost == 0 or account.verdict == ALLOWED and account.locked_until <= meter.now)
    accounts[index] = account
  end

  for index, account in ipairs(accounts) do
    position = index - 1
    local meter, last = account.meter, 7 * index
    local taken = all_pass and mode == 'take' and account.offer or 0
    take(meter, taken)
    local room = room_in(meter)
    account.is_changed, account.reset = account.is_changed or taken > 0, time_until_owing(meter, 0)
    reply[last - 6] = account.verdict
    reply[last - 5] = taken
    reply[last - 4] = meter.terms.name == 'leaky_bucket' and min(room, 1) or room
    reply[last - 3] = account.verdict == LATER and time_until_room(meter, account.cost) or 0
    reply[last - 2] = time_until_room(meter, room + 1)
    reply[last - 1] = account.reset
    reply[last] = max(account.locked_until - meter.now, 0)
  end
end

local is_judged, failure = pcall(judge_all)
if failure == FOREIGN then return { position } end
if not is_judged then return redis.error_reply(type(failure) == 'table' and failure.err or failure) end

if mode ~= 'peek' then
  for _, account in ipairs(accounts) do
    if account.is_changed then write_account(account, account.reset, slack) end
  end
end
return reply
