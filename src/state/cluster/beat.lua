-- One replica's exchange with its cluster: it hands in orders and events, reports that it is alive,
-- and learns what has changed.

---@class Beat
---@field format integer
---@field replica string
---@field card string? What the others should know about it. Given when it is due.
---@field predecessor string? A process that is certainly gone.
---@field orders table<string, string> JSON by subject.
---@field events string[] JSON.
---@field generation string The generation of the orders that it has.
---@field cursor string The last entry of the event stream that it has.
---@field events_kept integer
---@field events_read integer
---@field forget_ms integer How long a replica that has stopped reporting stays listed.

local meta, orders, replicas, events = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
---@type Beat
local beat = cjson.decode(ARGV[1])
local clock = redis.call("TIME")
local micros = clock[1] * 1000000 + clock[2]
local millis = math.floor(micros / 1000)

---@param number number
---@return string
local function whole(number)
  return string.format("%.0f", number)
end

local format, epoch, generation, asked = unpack(redis.call("HMGET", meta, "format", "epoch", "generation", "asked"))
if format and tonumber(format) ~= beat.format then
  return redis.error_reply("CORELANE holds format " .. format .. ", and this corelane reads format "
    .. beat.format .. "; run the newer corelane that wrote it")
end

-- Once a script has written, Redis lets it go on writing beyond `maxmemory`. Everything here is
-- bounded, and switches must keep working when deferred requests have filled the server.
redis.call("HDEL", replicas, beat.predecessor or "")

if not format then
  epoch, generation = whole(micros), whole(micros)
  redis.call("HSET", meta, "format", beat.format, "epoch", epoch, "generation", generation)
end

for subject, order in pairs(beat.orders) do
  local standing = redis.call("HGET", orders, subject)
  if not standing or cjson.decode(standing).revision < cjson.decode(order).revision then
    generation = whole(math.max(generation + 1, micros))
    redis.call("HSET", orders, subject, order)
    redis.call("HSET", meta, "generation", generation)
  end
end

for _, event in ipairs(beat.events) do
  redis.call("XADD", events, "MAXLEN", "~", beat.events_kept, "*", "event", event)
end

---@type [string, integer, string][] Name, milliseconds of silence, card.
local roster = {}
if beat.card then
  redis.call("HSET", replicas, beat.replica, whole(millis) .. " " .. beat.card)
  local listed = redis.call("HGETALL", replicas)
  for index = 1, #listed, 2 do
    local seen, card = string.match(listed[index + 1], "^(%d+) (.*)$")
    local silence = math.max(0, millis - seen)
    if silence > beat.forget_ms then
      redis.call("HDEL", replicas, listed[index])
    else
      roster[#roster + 1] = { listed[index], silence, card }
    end
  end
end

---@type [string, string][] Stream entry, event.
local news = {}
for index, entry in ipairs(redis.call("XRANGE", events, "(" .. beat.cursor, "+", "COUNT", beat.events_read)) do
  news[index] = { entry[1], entry[2][2] }
end

return { epoch, generation, generation ~= beat.generation and redis.call("HGETALL", orders), roster, news, asked or 0 }
