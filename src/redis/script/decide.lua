-- Decides on every key, all or nothing. Nothing is written until every key has been read.
--
--   Take    takes the cost, or may start a lockout
--   Wait    takes the cost, and starts none
--   Check   takes nothing, but may start a lockout
--   Peek    writes nothing

local takes, locks_out = operation == 'Take' or operation == 'Wait', operation == 'Take' or operation == 'Check'

if takes or locks_out or operation == 'Peek' then
  local entries, reply, position = {}, nil, 0

  local function judge_all()
    local all_pass = true
    for index, key in ipairs(KEYS) do
      position = index - 1
      local first = 4 * index - 1
      local text, span = ARGV[first], tonumber(ARGV[first + 1])
      local cost, most = tonumber(ARGV[first + 2]), tonumber(ARGV[first + 3])
      local entry, is_locked
      if string.find(text, '^%d') then
        entry = { key = key, permit = text, lease_time = span, offer = cost }
        entry.held, entry.lapsed = read_permits(key)
        entry.free = max(most - entry.held, 0)
        entry.verdict = cost <= entry.free and ALLOWED or cost <= most and LATER or NEVER
      else
        local config, is_plan = parse_argument(text)
        entry = read_account(key, config)
        judge_under(entry, config, is_plan)
        local meter = entry.meter
        local room = room_in(meter)
        entry.verdict = cost <= room and ALLOWED or cost <= meter.config.capacity and LATER or NEVER
        entry.cost, entry.offer = cost, min(room, most)
        if entry.verdict == LATER and span > 0 and locks_out and entry.locked_until <= meter.now then
          entry.locked_until, entry.is_changed = meter.now + span, true
        end
        is_locked = entry.locked_until > meter.now
      end
      all_pass = all_pass and (cost == 0 or entry.verdict == ALLOWED and not is_locked)
      entries[index] = entry
    end

    for index, entry in ipairs(entries) do
      position = index - 1
      local taken = all_pass and takes and entry.offer or 0
      entry.is_changed = entry.is_changed or taken > 0
      local numbers
      if entry.permit then
        numbers = report_permits(entry.verdict, taken, entry.free - taken, entry.held + taken)
      else
        if taken > 0 then entry.meter.config.algorithm.take(entry.meter, taken) end
        numbers = report_account(entry, entry.verdict, taken, entry.cost)
      end
      if reply then
        for _, number in ipairs(numbers) do reply[#reply + 1] = number end
      end
      reply = reply or numbers
    end
  end

  local is_judged, failure = pcall(judge_all)
  if not is_judged then return failure_reply(failure, position) end
  if operation == 'Peek' then return reply end

  for _, entry in ipairs(entries) do
    if entry.is_changed and entry.permit then
      fail_if_full(entry.key)
      write_permit(entry.key, entry.held, entry.lapsed, entry.permit, entry.offer, entry.lease_time)
    elseif entry.permit and #entry.lapsed == MOST_REMOVED then
      -- The lapsed permits that were not read may be all that denies this one.
      write_permit(entry.key, entry.held, entry.lapsed, entry.permit, 0)
    elseif entry.is_changed then
      write_account(entry)
    end
  end
  return reply
end

