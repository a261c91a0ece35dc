-- The operations on one key that are no decision.

local key, text = KEYS[1], ARGV[3]
local span, cost = tonumber(ARGV[4]), tonumber(ARGV[5])

local updates = {}

function updates.Charge(account, config, is_plan)
  judge_under(account, config, is_plan)
  charge(account.meter, cost)
  account.is_changed = true
end

-- ARGV[7] and ARGV[8] are the receipt's time and era.
function updates.Refund(account)
  if account.header and account.era == tonumber(ARGV[8]) then
    account.meter.config.algorithm.refund(account.meter, cost, tonumber(ARGV[7]))
    account.is_changed = true
  end
end

-- It gives 1 if there was anything to forgive. The key stays until its old receipts have aged out.
function updates.Reset(account)
  if not account.header then return end
  local meter = account.meter
  local drains_in = time_until_owing(meter, 0)
  local had_debt = drains_in > 0 or account.aside > 0 or account.locked_until > meter.now
  account.meter, account.era = fresh_meter(meter.config, meter.now, true), account.era + 1
  account.locked_until, account.aside, account.aside_until = 0, 0, meter.now + drains_in
  account.is_changed = true
  return had_debt and 1
end

function updates.Pause(account)
  account.locked_until, account.is_changed = max(account.locked_until, account.meter.now + span), true
end

function updates.SetQuota(account, config)
  account.own, account.is_changed = config.text, true
  judge_under(account, config)
end

function updates.ClearQuota(account, config)
  account.own, account.is_changed = nil, account.own
  judge_under(account, config)
end

local function update()
  if operation == 'Renew' or operation == 'Release' then
    local held, lapsed = read_permits(key)
    write_permit(key, held, lapsed, text, cost, operation == 'Renew' and span)
    return report_permits(ALLOWED, 0, 0, 0)
  end
  local config, is_plan = parse_argument(text)
  local account = read_account(key, config)
  local reply = report_account(account, ALLOWED, updates[operation](account, config, is_plan) or 0)
  if account.is_changed then write_account(account) end
  return reply
end

local is_updated, result = pcall(update)
return is_updated and result or failure_reply(result, 0)
