-- Saves one row of the history, and drops the oldest rows while they are too old or too many.
-- Beside the rows, the hash holds their `bytes` and the start from which they are `whole_from`.

local rows, order = KEYS[1], KEYS[2]
local name, start, row = ARGV[1], ARGV[2], ARGV[3]
local oldest, max_bytes, seconds = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])

-- After a long pause everything is too old at once, and is dropped over many calls.
local DROPPED_AT_ONCE = 100

local growth = #row - redis.call("HSTRLEN", rows, name)
redis.call("HSET", rows, name, row)
redis.call("ZADD", order, start, name)
local bytes = redis.call("HINCRBY", rows, "bytes", growth)

for _ = 1, DROPPED_AT_ONCE do
  local first, began = unpack(redis.call("ZRANGE", order, 0, 0, "WITHSCORES"))
  if not first or (tonumber(began) >= oldest and bytes <= max_bytes) then
    break
  end
  bytes = redis.call("HINCRBY", rows, "bytes", 0 - redis.call("HSTRLEN", rows, first))
  redis.call("HDEL", rows, first)
  redis.call("ZREM", order, first)
  local whole_from = tonumber(redis.call("HGET", rows, "whole_from")) or 0
  redis.call("HSET", rows, "whole_from", math.max(whole_from, began + seconds))
end
