-- The scripts run inside Redis.
std = "lua51"
read_globals = { "redis", "cjson", "KEYS", "ARGV" }
