-- Lua's numbers are doubles, which hold whole numbers exactly up to 2^53. Counts are at most 10^15,
-- spans at most 50 years, and times are microseconds, so only a product can pass that.

local ceil, floor, fmod, max, min = math.ceil, math.floor, math.fmod, math.max, math.min

local MOST_TOKENS = 1e15
local EXACT = 2 ^ 52
local DAY = 86400 * 1e6
local YEAR = 365 * DAY

-- The quotient and remainder of a * b / divisor. Both are exact, if the quotient is below 2^53.
local function scale(a, b, divisor)
  local product = a * b
  if product < EXACT then
    local rest = fmod(product, divisor)
    return (product - rest) / divisor, rest
  end
  -- Long multiplication, a bit of `a` at a time.
  local quotient, rest = 0, 0
  local term_rest = fmod(b, divisor)
  local term = (b - term_rest) / divisor
  while a > 0 do
    if fmod(a, 2) == 1 then
      quotient, rest = quotient + term, rest + term_rest
      if rest >= divisor then quotient, rest = quotient + 1, rest - divisor end
    end
    a, term, term_rest = floor(a / 2), 2 * term, 2 * term_rest
    if term_rest >= divisor then term, term_rest = term + 1, term_rest - divisor end
  end
  return quotient, rest
end

-- Lua's own conversion keeps 14 digits, and a time has 16. "%d" is the quicker, but on a 32-bit
-- server it is too narrow.
local IS_64_BIT = #string.format('%d', EXACT) == 16

local function digits(number)
  return string.format(IS_64_BIT and '%d' or '%.0f', number)
end

