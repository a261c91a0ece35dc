-- What every call has. The files of this folder are one script, in the order of `call.rs`.
--
-- ARGV[1]  the operation, by its name in `call.rs`
-- ARGV[2]  the time, or "" for the server's
-- Then four for each key. For a rate: its config, its lockout, the cost, and the most to take if
-- more is there. For permits: the permit's name, the lease time, the cost, and the limit.
--
-- The reply has nine numbers for each key: the verdict, the tokens taken, what remains, the times
-- until the cost passes, until more remains and until all is back (these leave the lockout out of
-- account), what is left of a lockout, and the two that make a receipt. If a key holds something
-- else, the reply is that key's position alone, from 0.
--
-- Two rules hold for every operation:
--
-- 1. A key is removed only by the last command that touches it. While a slot migrates, Redis refuses
--    any command on a key that is not there.
-- 2. The work is at most logarithmic in what the key holds, and one batch of removals.

local ALLOWED, LATER, NEVER = 0, 1, 2

-- Raised for a key that holds what this script did not write.
local FOREIGN = 'foreign'

local function stored_number(text)
  local number = tonumber(text)
  if not number or number >= 2 * EXACT then error(FOREIGN, 0) end
  return number
end

-- One call removes at most so many expired members of a kind from a key.
local MOST_REMOVED = 256

local operation, now, slack = ARGV[1], tonumber(ARGV[2]), 1000
if now then
  -- Keys expire by the server's clock, which a clock that is passed in need not keep up with.
  slack = 3600 * 1000
else
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- In milliseconds, for a key that matters for so many microseconds.
local function expiry_after(life)
  return digits(ceil(life / 1000) + slack)
end

-- A full server refuses a command that may add data only if it is a script's first write. So every
-- write that may add data begins with such a command. This one changes nothing.
local function fail_if_full(key)
  redis.call('ZADD', key, 'XX', 0, FOREIGN)
end

-- Whether a command can still follow the key's removal, which it cannot in a slot that is migrating.
-- Only there does a key that is never stored give this error.
local function can_delete(key)
  local reply = redis.pcall('TYPE', key .. '\0')
  return not (reply.err and string.find(reply.err, 'non local key', 1, true))
end

local function failure_reply(failure, position)
  if failure == FOREIGN then return { position } end
  return redis.error_reply(type(failure) == 'table' and failure.err or failure)
end

-- Fails where another call on the key would, for want of a permission or of a writable server.
if operation == 'Probe' then
  local key = KEYS[1]
  local commands = {
    { 'EVAL', '', '1', key },
    { 'GET', key }, { 'SET', key, '' }, { 'DEL', key }, { 'TYPE', key }, { 'PEXPIRE', key, '1' },
    { 'ZADD', key, '0', '' }, { 'ZCARD', key }, { 'ZRANK', key, '' }, { 'ZRANGE', key, '0', '0' },
    { 'ZRANGEBYSCORE', key, '0', '0' }, { 'ZREM', key, '' }, { 'ZREMRANGEBYSCORE', key, '0', '0' },
  }
  -- Before version 7 there is no way to ask.
  for _, command in ipairs(redis.acl_check_cmd and commands or {}) do
    if not redis.acl_check_cmd(unpack(command)) then
      return redis.error_reply('NOPERM it may not run ' .. command[1] .. ' on ' .. key)
    end
  end
  local reply = redis.pcall('ZADD', key, 'XX', 0, 'millpond/1 probe')
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE', 1, true) then return reply end
  return {}
end

