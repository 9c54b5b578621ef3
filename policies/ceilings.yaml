# yaml-language-server: $schema=policy.schema.json
#
# The controller needs none of this. Ceilings and load reports add what you know and it cannot see.

# For one replica. Crossing one sheds auxiliary traffic by priority, whether or not that helps.
system:
  cpu: 85% # of the cgroup's quota, or else of the machine
  load: 1.5 # the one-minute load average per core
  rt: 500ms # the mean upstream response time over the last second
  in_flight: 5000
  rps: 20000

upstreams:
  shop:
    servers: ["http://127.0.0.1:3000"]
    load:
      scrape: http://127.0.0.1:3000/actuator/prometheus # Spring Boot's CPU and load gauges
      max_utilization: 85%
  search:
    # Its `endpoint-load-metrics` response header (ORCA) is read with no setting, against 90%.
    servers: ["http://127.0.0.1:3001"]

routes:
  pay: { match: { path: /pay/** }, upstream: shop, class: core }
  browse: { match: { path: /** }, upstream: shop, class: auxiliary }
  search: { match: { path: /search }, upstream: search, class: auxiliary, priority: low }
