-- The algorithms whose state is two numbers. A meter is a table with `terms`, `now` and what its
-- algorithm keeps there. Every algorithm has these functions:
--
--   load(meter, at, a, b)   the state that was stored at the time `at`, as it stands now
--   dump(meter)             a and b, to be stored
--   debt(meter)             the tokens owed, rounded up, and the credit: how much of the last one
--                           has come back, in parts of 1/period
--   take(meter, tokens)
--   wait(meter, tokens)     the time until only so many tokens are owed, which is fewer than now

local algorithms = {}

local function owed_only(meter)
  return meter.owed, 0
end

local function add_to_owed(meter, tokens)
  meter.owed = meter.owed + tokens
end

local function window_start(time, period)
  return time - fmod(time, period)
end

local bucket = { take = add_to_owed, is_bucket = true }
algorithms.token_bucket, algorithms.leaky_bucket = bucket, bucket

function bucket.load(meter, at, owed, credit)
  local period = meter.terms.period
  local back, fraction = scale(meter.now - at, meter.terms.count, period)
  owed, credit = owed - back, credit + fraction
  if credit >= period then owed, credit = owed - 1, credit - period end
  if owed <= 0 then owed, credit = 0, 0 end
  meter.owed, meter.credit = owed, credit
end

function bucket.debt(meter)
  return meter.owed, meter.credit
end
bucket.dump = bucket.debt

function bucket.wait(meter, tokens)
  local count = meter.terms.count
  local time, rest = scale(meter.owed - tokens, meter.terms.period, count)
  return time + ceil((rest - meter.credit) / count)
end

local function until_window_ends(meter)
  return meter.opened + meter.terms.period - meter.now
end

algorithms.fixed_window = {
  load = function(meter, at, used)
    meter.opened = window_start(meter.now, meter.terms.period)
    meter.owed = at >= meter.opened and used or 0
  end,
  dump = owed_only,
  debt = owed_only,
  take = add_to_owed,
  wait = until_window_ends,
}

algorithms.first_hit_window = {
  load = function(meter, _, used, opened)
    local is_open = used > 0 and meter.now < opened + meter.terms.period
    meter.owed, meter.opened = is_open and used or 0, is_open and opened or meter.now
  end,
  dump = function(meter) return meter.owed, meter.opened end,
  debt = owed_only,
  take = add_to_owed,
  wait = until_window_ends,
}

local counter = {}
algorithms.sliding_counter = counter

function counter.load(meter, at, current, previous)
  local period = meter.terms.period
  meter.opened = window_start(meter.now, period)
  if at < meter.opened then
    current, previous = 0, at >= meter.opened - period and current or 0
  end
  meter.current, meter.previous = current, previous
end

function counter.dump(meter)
  return meter.current, meter.previous
end

function counter.debt(meter)
  local period = meter.terms.period
  local faded, rest = scale(meter.previous, until_window_ends(meter), period)
  if rest == 0 then return meter.current + faded, 0 end
  return meter.current + faded + 1, period - rest
end

function counter.take(meter, tokens)
  meter.current = meter.current + tokens
end

function counter.wait(meter, tokens)
  local period, left = meter.terms.period, until_window_ends(meter)
  if tokens >= meter.current then
    return left - scale(tokens - meter.current, period, meter.previous)
  end
  return left + period - scale(tokens, period, meter.current)
end

