-- The algorithms whose state is two numbers. A meter is a table with `config`, `now` and what its
-- algorithm keeps there. Every algorithm has these functions:
--
--   load(meter, at, a, b)           the state that was stored at the time `at`, as it stands now
--   dump(meter)                     a and b, to be stored
--   debt(meter)                     the tokens owed, rounded up, and the credit: how much of the
--                                   last one has come back, in parts of 1/period
--   take(meter, tokens, spent_at)   a log or a first-hit window ages them from `spent_at`, if given
--   refund(meter, tokens, at)       gives back what was taken at that time, if it still counts
--   wait(meter, tokens)             the time until only so many are owed, which is fewer than now
--
-- Redis runs the whole script for each call, so only the algorithms that a call needs are made.

local make = {}

function make.token_bucket()
  local bucket = { is_bucket = true, has_overdraft = true }

  function bucket.load(meter, at, owed, credit)
    local period = meter.config.period
    local back, fraction = scale(meter.now - at, meter.config.count, period)
    owed, credit = owed - back, credit + fraction
    if credit >= period then owed, credit = owed - 1, credit - period end
    if owed <= 0 then owed, credit = 0, 0 end
    meter.owed, meter.credit = owed, credit
  end

  function bucket.debt(meter)
    return meter.owed, meter.credit
  end
  bucket.dump = bucket.debt

  function bucket.take(meter, tokens)
    meter.owed = meter.owed + tokens
  end

  function bucket.refund(meter, tokens)
    bucket.load(meter, meter.now, meter.owed - tokens, meter.credit)
  end

  function bucket.wait(meter, tokens)
    local count = meter.config.count
    local time, rest = scale(meter.owed - tokens, meter.config.period, count)
    return time + ceil((rest - meter.credit) / count)
  end

  return bucket
end
make.leaky_bucket = make.token_bucket

-- A window has `used`, which ends with it, and `carried`: what a charge had no room for, which the
-- windows after it pay off. `window_end(meter, later)` is when the window so many after this ends.
local function make_window(window_end)
  local window = { has_overdraft = true }

  function window.debt(meter)
    return meter.used + meter.carried, 0
  end

  function window.take(meter, tokens)
    local fitting = min(tokens, max(meter.config.count - meter.used, 0))
    meter.used, meter.carried = meter.used + fitting, meter.carried + tokens - fitting
  end

  function window.refund(meter, tokens, at)
    if at < meter.opened then return end
    local off_carried = min(tokens, meter.carried)
    meter.used, meter.carried = max(meter.used - tokens + off_carried, 0), meter.carried - off_carried
  end

  function window.wait(meter, tokens)
    local count = meter.config.count
    -- A count of 0 never pays, and the debt is kept in case the quota is raised.
    if count == 0 then return YEAR end
    return window_end(meter, ceil(max(meter.carried - tokens, 0) / count)) - meter.now
  end

  return window
end

function make.fixed_window()
  -- The days from the Unix epoch to the month that is so many after January 1970. Years are counted
  -- from March, so that a leap day comes last.
  local function days_before(month)
    local year, since_march = 1970 + floor((month - 2) / 12), (month - 2) % 12
    local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return 365 * year + leap_days + floor((153 * since_march + 2) / 5) - 719468
  end

  local function start_of(config, number)
    if not config.day then return number * config.period + config.shift end
    return min(days_before(number) + config.day - 1, days_before(number + 1) - 1) * DAY + config.shift
  end

  local function number_at(config, time)
    -- The first guess is never too low. An average month has 30.436875 days.
    local number = config.day and floor(time / DAY / 30.436875) + 1 or floor((time - config.shift) / config.period)
    while start_of(config, number) > time do number = number - 1 end
    return number
  end

  local window = make_window(function(meter, later)
    return start_of(meter.config, meter.number + later + 1)
  end)

  function window.load(meter, at, used, carried)
    local config = meter.config
    meter.number = number_at(config, meter.now)
    meter.opened, meter.used, meter.carried = start_of(config, meter.number), used, carried
    if at < meter.opened then
      meter.used, meter.carried = 0, 0
      window.take(meter, max(carried - (meter.number - number_at(config, at) - 1) * config.count, 0))
    end
  end

  function window.dump(meter)
    return meter.used, meter.carried
  end

  return window
end

-- What is stored is the last window that the debt reaches. Those before it are full.
function make.first_hit_window()
  local window = make_window(function(meter, later)
    return meter.opened + (later + 1) * meter.config.period
  end)
  local take = window.take

  function window.load(meter, _, used, opened)
    local now, count, period = meter.now, meter.config.count, meter.config.period
    if used == 0 or now >= opened + period then used, opened = 0, now end
    meter.used, meter.carried, meter.opened = used, 0, opened
    if opened > now then
      local ahead = ceil((opened - now) / period)
      meter.used, meter.carried, meter.opened = count, used + (ahead - 1) * count, opened - ahead * period
    end
  end

  function window.dump(meter)
    if meter.carried == 0 then return meter.used, meter.opened end
    local ahead = ceil(meter.carried / meter.config.count)
    return meter.carried - (ahead - 1) * meter.config.count, meter.opened + ahead * meter.config.period
  end

  -- A window that gets two debts ends with the later.
  function window.take(meter, tokens, spent_at)
    if spent_at then meter.opened = meter.used > 0 and max(meter.opened, spent_at) or spent_at end
    take(meter, tokens)
  end

  return window
end

function make.sliding_counter()
  local counter = {}

  function counter.load(meter, at, current, previous)
    local period = meter.config.period
    meter.opened = meter.now - fmod(meter.now, period)
    meter.left = meter.opened + period - meter.now
    if at < meter.opened then
      current, previous = 0, at >= meter.opened - period and current or 0
    end
    meter.current, meter.previous = current, previous
  end

  function counter.dump(meter)
    return meter.current, meter.previous
  end

  function counter.debt(meter)
    local period = meter.config.period
    local faded, rest = scale(meter.previous, meter.left, period)
    if rest == 0 then return meter.current + faded, 0 end
    return meter.current + faded + 1, period - rest
  end

  function counter.take(meter, tokens)
    meter.current = meter.current + tokens
  end

  function counter.refund(meter, tokens, at)
    if at >= meter.opened then meter.current = max(meter.current - tokens, 0) end
  end

  function counter.wait(meter, tokens)
    local period = meter.config.period
    if tokens >= meter.current then
      return meter.left - scale(tokens - meter.current, period, meter.previous)
    end
    return meter.left + period - scale(tokens, period, meter.current)
  end

  return counter
end

