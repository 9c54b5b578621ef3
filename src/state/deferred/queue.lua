-- One operation on the shared queue. ops.rs describes the operations, and tables.rs carries out
-- the same ones in the state folder.
--
-- Each route's line is a stream with one consumer group. A claim reads one entry under a consumer
-- name of its own, so the group's pending entries are exactly the requests that are being sent.

---@class Record
---@field id string
---@field route string
---@field since integer
---@field size integer
---@field stage "waiting" | "sending" | "dead"
---@field attempts integer
---@field note string
---@field maybe_processed boolean
---@field entry string Its last entry in the route's stream.

---@class Claim
---@field route string
---@field token string

---@class Context
---@field prefix string
---@field format integer
---@field key string The fingerprint of the caller's key.
---@field deadline integer When the caller stops waiting, by the server's clock.
---@field lease_ms integer How long a claim, or the hold on the key, lasts without renewal.
---@field sweep integer
---@field expired string

---@type Context
local context = cjson.decode(ARGV[1])
local op = cjson.decode(ARGV[2])
local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local GROUP = "delivery"
local meta = KEYS[1]
local records, parcels = context.prefix .. "records", context.prefix .. "parcels"
-- Bytes by route. It also lists the routes that have requests.
local sizes = context.prefix .. "sizes"

---@param route string
---@return string
local function line(route)
  return context.prefix .. "line:" .. route
end

---A sorted set of ids by `since`.
---@param route string
---@param dead boolean
---@return string
local function ages(route, dead)
  return context.prefix .. (dead and "dead:" or "live:") .. route
end

---@param id string
---@return Record?
local function get(id)
  local json = redis.call("HGET", records, id)
  return json and cjson.decode(json) or nil
end

---Takes a record out of its line and its list.
---@param record Record
local function take(record)
  local stream = line(record.route)
  redis.call("ZREM", ages(record.route, record.stage == "dead"), record.id)
  if record.stage ~= "dead" then
    redis.call("XACK", stream, GROUP, record.entry)
    redis.call("XDEL", stream, record.entry)
    if redis.call("XLEN", stream) == 0 then
      redis.call("DEL", stream)
    end
  end
end

---Files a record as dead, or at the back of its line.
---@param record Record
---@param stage "waiting" | "dead"
local function put(record, stage)
  local stream = line(record.route)
  record.stage = stage
  if stage == "waiting" then
    if redis.call("EXISTS", stream) == 0 then
      redis.call("XGROUP", "CREATE", stream, GROUP, "0", "MKSTREAM")
    end
    record.entry = redis.call("XADD", stream, "*", "id", record.id)
  end
  redis.call("ZADD", ages(record.route, stage == "dead"), record.since, record.id)
  redis.call("HSET", records, record.id, cjson.encode(record))
end

---@param record Record
local function remove(record)
  take(record)
  redis.call("HDEL", records, record.id)
  redis.call("HDEL", parcels, record.id)
  redis.call("HINCRBY", meta, "bytes", -record.size)
  if redis.call("HINCRBY", sizes, record.route, -record.size) <= 0 then
    redis.call("HDEL", sizes, record.route)
  end
end

---The stream entry that a claim holds.
---@param claim Claim
---@return string?
local function entry_of(claim)
  if redis.call("EXISTS", line(claim.route)) == 0 then
    return nil
  end
  local pending = redis.call("XPENDING", line(claim.route), GROUP, "-", "+", 1, claim.token)[1]
  return pending and pending[1]
end

---Every operation answers with a word, and then whatever it found.
---@type table<string, fun(): string[]>
local ops = {}

function ops.accept()
  ---@type Record
  local record = op.record
  local total = (redis.call("HGET", meta, "bytes") or 0) + record.size
  local own = (redis.call("HGET", sizes, record.route) or 0) + record.size
  if total > op.room.total or (total > op.room.total - op.room.reserve and own > op.room.reserve) then
    return { "full" }
  end
  -- Only a script's first write can be refused for lack of memory.
  local stored = redis.pcall("HSET", parcels, record.id, ARGV[3])
  if type(stored) == "table" then
    return { "refused", "Redis does not take it: " .. stored.err }
  end
  redis.call("HSET", meta, "format", context.format, "key", context.key)
  redis.call("HINCRBY", meta, "bytes", record.size)
  redis.call("HINCRBY", sizes, record.route, record.size)
  put(record, "waiting")
  return { "done" }
end

function ops.claim()
  local stream, token = line(op.claim.route), op.claim.token
  if redis.call("EXISTS", stream) == 0 then
    return { "absent" }
  end
  local read = redis.call("XREADGROUP", "GROUP", GROUP, token, "COUNT", 1, "STREAMS", stream, ">")
  if not read then
    redis.call("XGROUP", "DELCONSUMER", stream, GROUP, token)
    return { "absent" }
  end
  local record = assert(get(read[1][2][1][2][2]))
  record.stage, record.attempts = "sending", record.attempts + 1
  local json = cjson.encode(record)
  redis.call("HSET", records, record.id, json)
  return { "claimed", json, redis.call("HGET", parcels, record.id) or "" }
end

function ops.settle()
  local stream, entry, verdict = line(op.claim.route), entry_of(op.claim), op.verdict
  if not entry then
    local late = verdict.is == "delivered" and get(verdict.id)
    if late and late.stage ~= "sending" then
      remove(late)
    end
    return { "absent" }
  end
  local record = assert(get(redis.call("XRANGE", stream, entry, entry)[1][2][2]))
  redis.call("XGROUP", "DELCONSUMER", stream, GROUP, op.claim.token)
  if verdict.is == "delivered" then
    remove(record)
  else
    take(record)
    record.note, record.maybe_processed = verdict.note, verdict.maybe_processed or false
    put(record, verdict.is == "dead" and "dead" or "waiting")
  end
  return { "done" }
end

function ops.revive()
  local record = get(op.id)
  if not record or record.stage ~= "dead" then
    return { "absent" }
  end
  take(record)
  record.since, record.maybe_processed = op.now, false
  put(record, "waiting")
  return { "done" }
end

function ops.drop()
  local record = get(op.id)
  if not record or record.stage == "sending" then
    return { "absent" }
  end
  remove(record)
  return { "done" }
end

function ops.get()
  return { "records", redis.call("HGET", records, op.id) or nil }
end

function ops.list()
  local reply = { "records" }
  for _, id in ipairs(redis.call("ZRANGE", ages(op.route, op.dead), op.offset, op.offset + op.limit - 1)) do
    reply[#reply + 1] = redis.call("HGET", records, id)
  end
  return reply
end

---@param route string
---@return integer count
local function expire(route)
  local count = 0
  local overdue = redis.call("ZRANGEBYSCORE", ages(route, false), "-inf", op.expire_before, "LIMIT", 0, context.sweep)
  for _, id in ipairs(overdue) do
    local record = assert(get(id))
    if record.stage == "waiting" then
      take(record)
      record.note = context.expired
      put(record, "dead")
      count = count + 1
    end
  end
  return count
end

-- Answers with pairs: "depth" or "abandoned", and the JSON of one.
function ops.survey()
  for _, claim in ipairs(op.held) do
    local entry = entry_of(claim)
    if entry then
      redis.call("XCLAIM", line(claim.route), GROUP, claim.token, 0, entry, "JUSTID")
    end
  end
  local reply, listed = { "surveyed" }, redis.call("HGETALL", sizes)
  ---@param kind string
  ---@param found table
  local function report(kind, found)
    reply[#reply + 1] = kind
    reply[#reply + 1] = cjson.encode(found)
  end
  for index = 1, #listed, 2 do
    local route = listed[index]
    local expired, sending = expire(route), 0
    local live = redis.call("ZCARD", ages(route, false))
    if live > 0 then
      sending = redis.call("XPENDING", line(route), GROUP)[1]
      local idle = redis.call("XPENDING", line(route), GROUP, "IDLE", context.lease_ms, "-", "+", context.sweep)
      for _, pending in ipairs(idle) do
        report("abandoned", { route = route, token = pending[2] })
      end
    end
    report("depth", {
      route = route,
      waiting = live - sending,
      sending = sending,
      dead = redis.call("ZCARD", ages(route, true)),
      bytes = tonumber(listed[index + 1]),
      oldest = tonumber(redis.call("ZRANGE", ages(route, false), 0, 0, "WITHSCORES")[2]),
      expired = expired,
    })
  end
  return reply
end

local format, key, key_used = unpack(redis.call("HMGET", meta, "format", "key", "key_used"))
if format and tonumber(format) ~= context.format then
  return redis.error_reply("CORELANE holds deferred requests in format " .. format
    .. ", and this corelane reads format " .. context.format .. "; run the newer corelane that wrote them")
end

-- The key can change only while no request and no replica depends on the old one.
local unused_for = now - (key_used or 0)
if key and key ~= context.key and (redis.call("EXISTS", records) == 1 or unused_for < context.lease_ms) then
  return redis.error_reply("CORELANE has a deferred queue with another key, which is left as it is; "
    .. "give every replica the same CORELANE_DEFERRED_KEY")
end
if op.op == "survey" and (key ~= context.key or unused_for > context.lease_ms / 4) then
  -- A server that is out of memory refuses this, and the queue must still drain.
  redis.pcall("HSET", meta, "format", context.format, "key", context.key, "key_used", now)
end

-- The caller has by now taken these two for failed, and may have undone them already.
if now > context.deadline and (op.op == "accept" or op.op == "claim") then
  return { "refused", "Redis took too long" }
end
return ops[op.op]()
