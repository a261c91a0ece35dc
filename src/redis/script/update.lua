-- The operations on one key that are no decision. Each gives the tokens that it took.

local key, text = KEYS[1], ARGV[3]
local span, cost, most = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])

local function charge(account, tokens)
  tokens = take_within_range(account.meter, tokens)
  account.is_changed = account.is_changed or tokens > 0
  return tokens
end

local updates = {}

function updates.charge(account)
  return charge(account, cost)
end

-- ARGV[7] and ARGV[8] are the receipt's two numbers.
function updates.refund(account)
  local meter = account.meter
  local is_same_config = meter.config.text == text or meter.config.is_keys_own
  if meter.key and is_same_config and account.excess_until == tonumber(ARGV[8]) then
    refunds[meter.config.name](meter, cost, tonumber(ARGV[7]), true)
    account.is_changed = true
  end
end

-- The key stays until its old receipts are worthless anyway.
function updates.reset(account)
  local meter = account.meter
  if not meter.key then return end
  local owed = meter.config.algorithm.debt(meter) + account.excess > 0 or account.locked_until > meter.now
  account.excess_until = max(account.excess_until + 1, meter.now + time_until_owing(meter, 0))
  account.meter, account.locked_until, account.excess = fresh_meter(meter.config, meter.now), 0, 0
  account.is_changed, account.is_rebuilt = true, true
  return owed and 1
end

function updates.pause(account)
  account.locked_until, account.is_changed = max(account.locked_until, account.meter.now + span), true
end

-- Sets the key's own quota, or puts it back on the limiter's.
function updates.quota(account, config)
  if account.meter.config ~= config then change_config(account, config) end
  account.is_changed = account.is_changed or config.is_keys_own
end

local function update()
  if operation == 'renew' or operation == 'release' then
    local held = read_permits(key)
    write_permit(key, held, text, cost, operation == 'renew' and span)
    return report_permits(ALLOWED, 0, 0, 0)
  end
  -- Only a charge comes with a config that is known to be the present one.
  local config = parse_config(text)
  local account = (operation == 'charge' and read_account_under or read_account)(key, config, now)
  local reply = report_account(account, ALLOWED, updates[operation](account, config) or 0)
  if account.is_changed then write_account(account) end
  return reply
end

local is_updated, result = pcall(update)
return is_updated and result or failure_reply(result, 0)
