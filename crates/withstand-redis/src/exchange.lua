-- One instance's exchange for one breaker. All times are the store's own, in milliseconds.
--
-- active    sorted set  the instances, by when each last had an outcome
-- failing   sorted set  those whose latest outcomes were failures, likewise
-- outcomes  list        "time successes failures slow failures_at_end", newest first
-- verdict   hash        there while the fleet is open: `until` is when probes may start, and `round`
--                       how many have failed
-- leases    sorted set  the instances that may probe, by when their leases end
--
-- It returns whether the fleet is open; the round if so, or else the time; whether this instance
-- has a lease; and the outcomes, if they may be reason to open.

local ACTIVE_FOR, KEPT_FOR, MOST_OUTCOMES, LEASE, PROBERS = 5000, 60000, 1024, 2000, 2

local active, failing, outcomes, verdict, leases = unpack(KEYS)
local me, action, cool_down, longest, batch = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- What we did not write is thrown away, or the fleet could never use these keys again.
for index, kind in ipairs({ 'zset', 'zset', 'list', 'hash', 'zset' }) do
  local found = redis.call('TYPE', KEYS[index]).ok
  if found ~= 'none' and (found ~= kind or redis.call('PTTL', KEYS[index]) < 0) then
    redis.call('DEL', KEYS[index])
  end
end

local function count(set, oldest, newest)
  redis.call('ZREMRANGEBYSCORE', set, '-inf', oldest)
  redis.call('ZREMRANGEBYSCORE', set, newest + 1, '+inf')
  return redis.call('ZCARD', set)
end

local function add_me(set, score)
  redis.call('ZADD', set, score, me)
  redis.call('PEXPIRE', set, KEPT_FOR)
end

local function most_are_failing()
  local failures = count(failing, now - ACTIVE_FOR, now)
  return failures >= 2 and failures * 2 > count(active, now - ACTIVE_FOR, now)
end

local function open(round)
  redis.call('HSET', verdict, 'until', now + cool_down, 'round', round)
  redis.call('PEXPIRE', verdict, cool_down + KEPT_FOR)
  return { 1, round, 0, {} }
end

local state = redis.call('HMGET', verdict, 'until', 'round')
local ends, round = tonumber(state[1]), tonumber(state[2])
if not (ends and round and round >= 0 and round < 2 ^ 31 and ends <= now + longest + KEPT_FOR) then
  redis.call('DEL', verdict)
  if action == 'open' and most_are_failing() then
    return open(0)
  end
  if action ~= 'failing' and action ~= 'well' then
    return { 0, now, 0, {} }
  end
  redis.call('LPUSH', outcomes, string.format('%.0f %s', now, batch))
  redis.call('LTRIM', outcomes, 0, MOST_OUTCOMES - 1)
  redis.call('PEXPIRE', outcomes, KEPT_FOR)
  add_me(active, now)
  count(active, now - ACTIVE_FOR, now)
  if action == 'well' then
    redis.call('ZREM', failing, me)
    return { 0, now, 0, {} }
  end
  add_me(failing, now)
  return { 0, now, 0, most_are_failing() and redis.call('LRANGE', outcomes, 0, MOST_OUTCOMES - 1) or {} }
end

local probers = count(leases, now, now + LEASE)
local has_lease = redis.call('ZSCORE', leases, me)
-- A probe counts even if its lease has ended.
if action == 'close' then
  redis.call('DEL', failing, outcomes, verdict, leases)
  return { 0, now, 0, {} }
elseif action == 'reopen' then
  redis.call('ZREM', leases, me)
  return open(round + 1)
elseif has_lease and action == 'keep' or action == 'ask' and now >= ends and probers < PROBERS then
  add_me(leases, now + LEASE)
  has_lease = true
end
return { 1, round, has_lease and 1 or 0, {} }
